"""Command line: train on one file and print the predictions for another."""

import argparse
from collections.abc import Callable
from typing import Any

import pandas as pd

from pipeseer.data.files.writer import format_column


def train_and_predict(build: Callable[[], Any], arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train on TRAIN, and print predictions for NEW.")
    parser.add_argument("train", help="a Parquet file, or a plain CSV file in UTF-8")
    parser.add_argument("target", nargs="+", help="the columns to predict")
    parser.add_argument("new", help="a file with the same columns")
    parser.add_argument("--weight", help="the column of sample weights")
    parser.add_argument("--group", help="the column of groups")
    args = parser.parse_args(arguments)
    model = build()
    ensembles = getattr(model, "ensembles", {"": model})
    if len(args.target) != len(ensembles):
        parser.error(f"the model has {len(ensembles)} target columns, got {len(args.target)}")
    encoder = next(iter(ensembles.values())).encoder

    def read_file(path: str) -> pd.DataFrame:
        if path.endswith(".parquet"):
            return pd.read_parquet(path)
        return pd.read_csv(
            path,
            dtype=dict.fromkeys(encoder.get_string_column_names(), str),
            keep_default_na=False,
            na_values=[""],
            dtype_backend="numpy_nullable",
        )

    table = read_file(args.train)
    names = *args.target, args.weight, args.group
    if missing := [name for name in names if name is not None and name not in table]:
        parser.error(f"{args.train} has no column {missing[0]!r}")
    *targets, weight, groups = (None if name is None else table.pop(name) for name in names)
    model.fit(table, pd.concat(targets, axis=1) if targets[1:] else targets[0], weight, groups)
    rows, outputs = read_file(args.new), {}
    for target, ensemble in ensembles.items():
        prefix = f"{target}_" if target else ""
        outputs[f"{prefix}prediction"] = ensemble.predict(rows)
        if ensemble.quantile_model is not None:
            headers = (f"{prefix}quantile_{level}" for level in ensemble.quantile_model.levels)
            outputs |= zip(headers, ensemble.predict_quantiles(rows).T, strict=True)
    header, *cells = (
        format_column(pd.Series(values))[0].to_pylist()
        for values in (list(outputs), *outputs.values())
    )
    print(*map(",".join, [header, *zip(*cells, strict=True)]), sep="\n")

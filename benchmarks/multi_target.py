"""One fit on several targets, against scikit-learn's multi-output wrappers at the same total time.

Usage: python benchmarks/multi_target.py CORPUS [--seconds 5] [--seeds 2] [--tables 6]

Each table's targets are its own and three of its numeric columns, which a multi-label task splits
at their medians. Finished runs are read from --results, so an interrupted benchmark resumes.
"""

import argparse
import json
import time
import warnings
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

from pipeseer import AutoClassifier, AutoRegressor

EXTRA_TARGET_COUNT = 3
TABLE_QUERY = (
    "role == 'train' and synthetic == 0 and 1000 <= rows <= 20000 and 8 <= `columns` <= 60"
)


def iter_tables(corpus, task):
    manifest = pd.read_csv(corpus / "manifest.csv")
    tables = manifest[manifest["task"] == task].query(TABLE_QUERY)
    for table in tables.drop_duplicates("family").sample(frac=1, random_state=0).itertuples():
        X = pd.read_parquet(corpus / f"{table.name}.parquet")
        y, numbers = X.pop("target"), X.select_dtypes("number").dropna(axis=1).astype(float)
        is_balanced = (numbers > numbers.median()).mean() > 0.2
        numbers = numbers.loc[:, (numbers.nunique() > 20) & is_balanced]
        if numbers.shape[1] >= 2 * EXTRA_TARGET_COUNT:
            Y = numbers.sample(EXTRA_TARGET_COUNT, axis=1, random_state=0)
            X = X.drop(columns=Y.columns)
            if task == "binary":
                Y, y = (Y.median() < Y).astype(int), pd.factorize(y)[0]
            yield table.name, task, X, Y.assign(target=y), table.train_rows


def measure_fit(method, task, X, Y, train_rows, seconds, seed):
    """Return the fit's seconds, and each target's test loss."""
    is_regression = task == "regression"
    model = (AutoRegressor if is_regression else AutoClassifier)(seconds, random_state=seed)
    if method == "wrapper":
        wrapper = MultiOutputRegressor if is_regression else MultiOutputClassifier
        model = wrapper(model.set_params(time_budget=seconds / Y.shape[1]))
    start_time = time.monotonic()
    model.fit(X[:train_rows], Y[:train_rows])
    elapsed_seconds = time.monotonic() - start_time
    X, Y = X[train_rows:], Y[train_rows:].to_numpy()
    if is_regression:
        losses = root_mean_squared_error(Y, model.predict(X), multioutput="raw_values").tolist()
    else:
        losses = list(map(log_loss, Y.T, model.predict_proba(X), strict=True))
    return {"seconds": elapsed_seconds, "losses": losses}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--tables", type=int, default=6)
    parser.add_argument("--results", type=Path, default=Path("multi_target.json"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    runs = json.loads(options.results.read_text()) if options.results.exists() else {}
    AutoRegressor(0.3).fit(
        np.random.default_rng(0).normal(size=(50, 2)), np.arange(50.0)
    )  # Warm-up.
    records = []
    for task in ("regression", "binary"):
        tables = islice(iter_tables(options.corpus, task), options.tables // 2)
        for (name, *table), seed in product(tables, range(options.seeds)):
            keys = {m: f"{name} {m} {options.seconds:g} {seed}" for m in ("shared", "wrapper")}
            for method, key in keys.items():
                if key not in runs:
                    runs[key] = measure_fit(method, *table, options.seconds, seed)
                    options.results.write_text(json.dumps(runs, indent=1))
            shared, wrapper = (runs[key] for key in keys.values())
            log_ratio = np.log(np.divide(shared["losses"], wrapper["losses"])).mean()
            records.append((name, task, log_ratio, shared["seconds"], wrapper["seconds"]))
    columns = ["table", "task", "log_ratio", "shared_seconds", "wrapper_seconds"]
    means = pd.DataFrame(records, columns=columns).groupby(["table", "task"]).mean()
    log_ratios = means.pop("log_ratio")
    print(means.assign(loss_ratio=np.exp(log_ratios)).to_string(float_format="{:.3f}".format))
    print(
        f"Loss relative to the wrapper's: {np.exp(log_ratios.mean()):.3f} (geometric mean, "
        f"standard error {log_ratios.sem():.3f}). "
        f"Lower on {(log_ratios < 0).sum()} of {len(means)} tables."
    )


if __name__ == "__main__":
    main()

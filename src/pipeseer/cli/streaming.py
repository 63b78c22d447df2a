"""Apply a model to a file in batches, with one output row for each input row."""

import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import click
import pandas as pd

from pipeseer.cli.columns import (
    align_column_names,
    align_headerless_columns,
    find_columns,
    get_numeric_columns,
    get_training_decimal,
)
from pipeseer.cli.console import print_json, print_message, to_json_value
from pipeseer.cli.options import FileOptions
from pipeseer.data.files import read_batches, write_batches
from pipeseer.data.files.reader import normalize_column_name
from pipeseer.runtime.text import format_count

if TYPE_CHECKING:
    from pipeseer.estimators import AutoEstimator


def get_id_keys(id_columns: tuple[str, ...]) -> set[str]:
    """Return the normalized names that `--id` may refer to, before the header is known."""
    names = (name for value in id_columns for name in (value, *value.split(",")))
    return set(map(normalize_column_name, names))


def stream_results(
    model: AutoEstimator,
    compute_result: Callable[[AutoEstimator, pd.DataFrame], pd.DataFrame],
    *,
    table: str,
    file_options: FileOptions,
    output: str,
    id_columns: tuple[str, ...],
    as_json: bool,
) -> None:
    """Write `compute_result` of each batch of `table` to `output`, after the `id_columns`.

    With several targets, each result's columns are prefixed with the name of its target.
    """
    id_keys = get_id_keys(id_columns)
    numbers = {
        name
        for name in get_numeric_columns(model)
        # Without a header, a name identifies a column only once the column count is known.
        if normalize_column_name(name) not in id_keys and not name.startswith("column_")
    }

    def compute_all(X: pd.DataFrame) -> pd.DataFrame:
        if not hasattr(model, "estimators_"):
            return compute_result(model, X)
        results = (compute_result(e, X).add_prefix(f"{e.target_name_}_") for e in model.estimators_)
        return pd.concat(results, axis=1)

    def iter_results() -> Iterator[pd.DataFrame]:
        decimal = get_training_decimal(model)
        for batch in read_batches(
            table, numbers=numbers, decimal=decimal, keep_empty=True, **file_options
        ):
            id_names = find_columns(batch, id_columns, "--id")
            if model.encoder_.has_names:
                X = align_headerless_columns(batch, model, file_options["header"])
                X = align_column_names(X, model)
            else:  # Columns match by position, so additional ID columns are removed.
                has_extra_columns = batch.shape[1] > model.encoder_.column_count
                X = batch.drop(columns=id_names) if has_extra_columns else batch
            result = compute_all(X).reset_index(drop=True)
            for index, name in enumerate(id_names):
                result.insert(index, f"id_{name}" if name in result else name, batch[name].array)
            yield result

    if output == "-" and as_json:
        for result in iter_results():
            records = result.astype(object).where(result.notna(), None).to_dict("records")
            lines = (json.dumps(record, default=str) + "\n" for record in to_json_value(records))
            click.echo("".join(lines), nl=False)
        return
    row_count = write_batches(iter_results(), output)
    if as_json:
        print_json({"output": output, "rows": row_count})
    elif output != "-":
        print_message(f"Wrote {format_count(row_count, 'row')} to {output}", err=True)

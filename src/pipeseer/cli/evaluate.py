"""`pipeseer evaluate`."""

from typing import TYPE_CHECKING, Any

import click

from pipeseer.cli import options
from pipeseer.cli.console import print_json, print_message
from pipeseer.cli.summary import print_scores

if TYPE_CHECKING:
    import pandas as pd

    from pipeseer.cli.labelled import LabelledData
    from pipeseer.estimators import AutoEstimator


@click.command(short_help="Score a model on labelled rows.")
@options.model
@options.table
@options.target
@options.weight
@options.create_column_option("--by", help="Also score each segment, and measure fairness gaps.")
@options.as_json
def evaluate(
    model_file: str, trust: tuple[str, ...], by: str | None, as_json: bool, **data_options: Any
) -> None:
    """Score MODEL on TABLE, which must contain the target."""
    from pipeseer.cli.columns import find_column
    from pipeseer.cli.labelled import read_data_for_model
    from pipeseer.estimators.multi_target import combine_evaluations, list_estimators

    model = options.load_model(model_file, trust)
    data = read_data_for_model(model, as_written=[by] if by else [], **data_options)
    by = None if by is None else find_column(data.X, by, "--by")
    results = {}
    for estimator, y in zip(list_estimators(model), data.targets, strict=True):
        if estimator is not model and not as_json:
            print_message(f"Target {y.name!r}")
        results[y.name] = result = evaluate_target(estimator, data, y, by, as_json)
    if len(results) > 1:
        scores = combine_evaluations({name: item["scores"] for name, item in results.items()})
        targets = [{"target": name} | item for name, item in results.items()]
        result = {"metric": model.metric_, "scores": scores, "targets": targets}
        if not as_json:
            print_message("Mean over the targets:")
            print_scores(scores)
    if as_json:
        print_json(result)


def evaluate_target(
    model: AutoEstimator, data: LabelledData, y: pd.Series, by: str | None, as_json: bool
) -> dict[str, Any]:
    """Return the JSON fields of one target's scores. Without `as_json`, also print them."""
    from pipeseer.data.target import match_target

    scores = model.evaluate(data.X, y, data.sample_weight)
    segments = None if by is None else model.evaluate(data.X, y, data.sample_weight, by=by)
    _, mask = match_target(y, getattr(model, "classes_", None), model.encoder_.target_schema)
    row_count = int((mask if data.sample_weight is None else mask & (data.sample_weight > 0)).sum())
    excluded_count = len(y) - row_count
    if not as_json:
        exclusion = f", excluding {excluded_count:,} with a missing target or zero weight"
        print_message(f"Scores on {row_count:,} rows{exclusion if excluded_count else ''}:")
        print_scores(scores)
        if segments is not None:
            print_message(f"\nBy {by}, with 95% confidence intervals:\n{segments}")
    tables = {} if segments is None else {"segments": segments.scores, "gaps": segments.gaps}
    records = {key: table.reset_index().to_dict("records") for key, table in tables.items()}
    fields = {"rows": row_count, "left_out": excluded_count, "metric": model.metric_}
    return fields | {"scores": scores} | records

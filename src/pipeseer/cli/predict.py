"""`pipeseer predict`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from pipeseer.cli import options
from pipeseer.cli.outputs import FileType, check_output
from pipeseer.cli.startup import defer_imports

if TYPE_CHECKING:
    import pandas as pd

    from pipeseer.estimators import AutoEstimator


@click.command(short_help="Predict each row of a table.")
@options.model
@options.table
@options.table_output
@click.option(
    "--interval",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="COVERAGE",
    help="For regression: add `lower` and `upper`, which cover this fraction of rows, such as 0.9.",
)
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    metavar="PROBABILITY",
    help="For two classes: predict the positive one above this.  [default: the model's]",
)
@options.as_json
def predict(
    model_file: str,
    trust: tuple[str, ...],
    interval: float | None,
    threshold: float | None,
    **stream_options: Any,
) -> None:
    """Write `prediction`, then `probability_<label>` or `quantile_<level>`, for each row of TABLE.

    The table is streamed, so it may be larger than memory.
    """
    with defer_imports():
        check_output(stream_options["output"], FileType.TABLE, stream_options["table"], model_file)
        from pipeseer.cli.streaming import stream_results

        model = options.load_model(model_file, trust)
    if interval and hasattr(model, "classes_"):
        raise click.UsageError("--interval is for regression. A classifier gives probabilities.")
    if threshold is not None:
        if not hasattr(model, "threshold_"):
            raise click.UsageError(f"--threshold is for two classes, not {model.findings_.task}.")
        model.threshold_ = threshold
    stream_results(model, partial(predict_batch, interval=interval), **stream_options)


def predict_batch(model: AutoEstimator, X: pd.DataFrame, interval: float | None) -> pd.DataFrame:
    import pandas as pd

    from pipeseer.model.intervals import compute_interval

    if hasattr(model, "classes_"):
        probabilities = model.predict_proba(X)
        columns = {"prediction": model.classes_[model.blend_.select_classes(probabilities)]}
        columns |= zip(
            (f"probability_{label}" for label in model.classes_), probabilities.T, strict=True
        )
    else:
        fitted = model._get_fitted_model()
        predictions = fitted.ensemble.stack_predictions(model.encoder_.transform(X))
        columns = {"prediction": predictions[:, 0]}
        if quantile_model := fitted.ensemble.quantile_model:
            names = (f"quantile_{level}" for level in quantile_model.levels)
            columns |= zip(names, quantile_model.combine(predictions).T, strict=True)
        if interval:
            bounds = compute_interval(fitted, predictions, interval)
            columns["lower"], columns["upper"] = bounds.T
    return pd.DataFrame(columns)

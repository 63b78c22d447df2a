"""`pipeseer forecast`, and the forecasting branch of `pipeseer fit`."""

from inspect import signature
from typing import TYPE_CHECKING, Any

import click

import pipeseer
from pipeseer.cli import options
from pipeseer.cli.console import print_json, print_message
from pipeseer.cli.outputs import FileType, check_output
from pipeseer.cli.summary import format_leaderboard, format_score

if TYPE_CHECKING:
    import pandas as pd

    from pipeseer.forecasting.panel import PanelSchema

FIT_OPTION_NAMES = ("horizon", "id_column", "known_covariates", "seasons")
fit_options = options.combine_decorators(
    click.option(
        "--horizon",
        type=click.IntRange(1),
        metavar="N",
        help="Forecast N steps of --time-column ahead.",
    ),
    options.create_column_option(
        "--id-column", multiple=True, help="With --horizon: identifies a series. Repeatable."
    ),
    options.create_column_option(
        "--known",
        "known_covariates",
        multiple=True,
        help="With --horizon: covariates whose future values are known. Repeatable.",
    ),
    click.option(
        "--season",
        "seasons",
        type=click.IntRange(1),
        multiple=True,
        metavar="STEPS",
        help="With --horizon: a seasonal period. Repeatable.  [default: inferred]",
    ),
)


def is_forecasting_fit(ctx: click.Context) -> bool:
    """Return whether `fit` has --horizon, and reject the options of the other task."""
    is_forecasting = ctx.params["horizon"] is not None
    invalid_names = set(FIT_OPTION_NAMES)
    if is_forecasting:
        invalid_names = set(ctx.params) - set(signature(pipeseer.AutoForecaster).parameters)
        invalid_names -= {"table", "target", "output", "no_ensemble", "as_json"}
        invalid_names -= {"encoding", "sheet", "header_row", "no_header"}
    for param in ctx.command.params:
        if param.name in invalid_names and ctx.params[param.name]:
            rule = "cannot be used with" if is_forecasting else "needs"
            raise click.UsageError(f"{param.opts[-1]} {rule} --horizon.")
    if is_forecasting and ctx.params["time_column"] is None:
        raise click.UsageError("--horizon needs --time-column.")
    return is_forecasting


def fit_forecaster(
    table: str,
    file_options: options.FileOptions,
    target: str,
    output: str,
    as_json: bool,
    estimator_options: dict[str, Any],
) -> None:
    from pipeseer.cli.columns import find_column, find_columns
    from pipeseer.cli.labelled import convert_numeric_strings, read_labelled_data

    params = {
        name: value for name, value in estimator_options.items() if value not in (None, (), [], {})
    }
    column_types = params.get("column_types", {})
    string_columns = [name for name, value in column_types.items() if value != "number"]
    for value in params.get("id_column", ()):
        string_columns += [value, *value.split(",")]
    data = read_labelled_data(table, target, as_written=string_columns, **file_options)
    frame = data.X.assign(**{str(data.y.name): data.y})
    params["time_column"] = find_column(data.X, params["time_column"], "--time-column")
    option_names = {"id_column": "--id-column", "known_covariates": "--known", "ignore": "--ignore"}
    for name in option_names.keys() & params.keys():
        params[name] = find_columns(data.X, params[name], option_names[name])
    params["column_types"] = {
        find_column(frame, name, "--type"): value for name, value in column_types.items()
    }
    if "max_evaluations" in params:
        params.setdefault("time_budget", None)
    has_target_type = data.y.name in params["column_types"]
    model = pipeseer.AutoForecaster(**params)
    model.fit(data.X, data.y if has_target_type else convert_numeric_strings(data.y)).save(output)
    if as_json:
        fields = {"model": output, "task": model.findings_.task, "target": data.y.name}
        fields |= {"metric": model.metric, "score": model.best_score_, "scores": model.scores_}
        fields |= {"frequency": model.frequency_, "seasons": model.seasons_}
        leaderboard = model.leaderboard_.to_dict("records")
        print_json(fields | {"findings": model.findings_.to_dict(), "leaderboard": leaderboard})
        return
    print_message(f"{model.findings_}\n")
    print_message("\n".join(format_leaderboard(model.leaderboard_)) + "\n")
    print_message(f"Backtest {model.metric}: {format_score(model.best_score_)}\nSaved {output}")


@click.command(short_help="Forecast the series of a model.")
@options.model_argument
@click.argument("future", required=False)
@options.create_output_option(default="-", help="A .csv, .tsv or .parquet file.  [default: stdout]")
@options.create_single_option(
    "--history", metavar="FILE", help="Newer observations to forecast from, with the target."
)
@click.option(
    "--quantiles",
    multiple=True,
    callback=options.parse_quantiles,
    metavar="LEVELS",
    help="Such as 0.05,0.5,0.95.  [default: those of the fit]",
)
@click.option("--encoding", metavar="NAME", help="The tables' encoding.  [default: UTF-8]")
def forecast(
    model_file: str,
    future: str | None,
    output: str,
    history: str | None,
    quantiles: list[float],
    encoding: str | None,
) -> None:
    """Write the id, the time, `prediction` and the quantiles for each step of the horizon.

    MODEL comes from `pipeseer fit --horizon`. FUTURE is a table of the covariates that are known in
    advance, with a row for each series and step.
    """
    check_output(output, FileType.TABLE, model_file, future, history)
    from pipeseer.data.files import write_batches
    from pipeseer.estimators.forecaster import AutoForecaster
    from pipeseer.runtime.text import format_count

    model = pipeseer.load(model_file)
    if not isinstance(model, AutoForecaster):
        raise click.UsageError(
            f"{model_file} is not a forecaster. Use `pipeseer predict`, or fit with --horizon."
        )
    X_future, observations = (
        None if path is None else read_series_table(path, model.model_.schema, encoding)
        for path in (future, history)
    )
    model.set_params(quantiles=quantiles or model.quantiles)
    row_count = write_batches([model.predict(X_future, history=observations)], output)
    if output != "-":
        print_message(f"Wrote {format_count(row_count, 'row')} to {output}", err=True)


def read_series_table(path: str, schema: PanelSchema, encoding: str | None) -> pd.DataFrame:
    """Read a table with the column names and types of training."""
    from pipeseer.cli.columns import match_column_name
    from pipeseer.data.files import read_table

    columns = [schema.time_column, schema.target, *(item.column for item in schema.covariates)]
    strings = [*schema.id_names, *(column.name for column in columns if column.source == "string")]
    frame = read_table(path, encoding=encoding, as_written=strings)
    names = [*schema.id_names, *(column.name for column in columns)]
    return frame.rename(columns={match_column_name(name, frame.columns): name for name in names})

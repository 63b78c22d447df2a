"""`pipeseer fit`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import pipeseer
from pipeseer.cli import forecast, options
from pipeseer.cli.cluster import connect_to_scheduler
from pipeseer.cli.console import print_message
from pipeseer.cli.outputs import FileType, check_output
from pipeseer.cli.summary import print_model_summary

if TYPE_CHECKING:
    from pipeseer.cli.labelled import LabelledData
    from pipeseer.estimators import AutoEstimator

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")


def parse_column_types(ctx: click.Context, param: Any, values: tuple[str, ...]) -> dict[str, str]:
    column_types: dict[str, str] = {}
    for value in values:
        name, separator, column_type = value.rpartition("=")
        if not separator:
            raise click.BadParameter(f"{value!r} must be COLUMN=TYPE, such as zip=category.")
        if column_types.setdefault(name, column_type.strip()) != column_type.strip():
            raise click.BadParameter(
                f"{name!r} has two types, {column_types[name]!r} and {column_type!r}."
            )
    return column_types


def parse_monotonic(ctx: click.Context, param: Any, values: tuple[str, ...]) -> dict[str, int]:
    directions: dict[str, int] = {}
    for value in values:
        name, _, direction = value.rpartition("=")
        if not name or direction.strip() not in ("1", "+1", "-1"):
            raise click.BadParameter(f"{value!r} must be COLUMN=1 or COLUMN=-1, such as debt=1.")
        if directions.setdefault(name, int(direction)) != int(direction):
            raise click.BadParameter(f"{name!r} has both directions.")
    return directions


# Options that `fit` does not declare as parameters go to the estimator, under its names for them.
@click.command(short_help="Search for a model of a table, and save it.")
@options.table
@options.create_column_option(
    "-t", "--target", required=True, multiple=True, help="The column to predict. Repeatable."
)
@click.option(
    "--time",
    "time_budget",
    type=options.Duration(),
    help="The time budget, such as 10 or 5m.  [default: 30, or none with --max-evaluations]",
)
@options.create_output_option(help="The model file.  [default: the table's name, with .seer]")
@options.create_single_option(
    "--metric", metavar="NAME", help="Such as roc_auc, f1 or mae.  [default: log_loss or rmse]"
)
@options.create_single_option(
    "--objective",
    metavar="NAME",
    help="Such as poisson, gamma, 'tweedie(1.5)' or 'quantile(0.9)'.  [default: the metric's]",
)
@click.option(
    "--quantiles",
    multiple=True,
    callback=options.parse_quantiles,
    metavar="LEVELS",
    help="Also predict these quantiles, such as 0.1,0.5,0.9.",
)
@click.option(
    "--monotonic",
    "monotonic_cst",
    multiple=True,
    callback=parse_monotonic,
    metavar="COLUMN=SIGN",
    help="The prediction never falls (1) or never rises (-1) as COLUMN increases. Repeatable.",
)
@click.option(
    "--task",
    type=click.Choice(["classification", "regression"]),
    help="[default: inferred from the target]",
)
@click.option(
    "--seed",
    "random_state",
    type=click.IntRange(0, 2**32 - 1),
    metavar="N",
    help="The random seed.",
)
@options.create_column_option(
    "--ignore", multiple=True, help="Columns to exclude, separated by commas. Repeatable."
)
@options.group
@options.weight
@options.validation
@options.create_column_option("--time-column", help="Validate on later rows only.")
@forecast.fit_options
@click.option(
    "--type",
    "column_types",
    multiple=True,
    callback=parse_column_types,
    metavar="COLUMN=TYPE",
    help="number, category, date, text, 'decimal comma', 'decimal point' or a date "
    "format such as %d/%m/%Y. Repeatable.",
)
@click.option("--pos-label", metavar="LABEL", help="The positive class of a binary target.")
@click.option(
    "--include",
    multiple=True,
    callback=options.split_commas,
    metavar="LEARNERS",
    help="Use only these learners.",
)
@click.option(
    "--exclude",
    multiple=True,
    callback=options.split_commas,
    metavar="LEARNERS",
    help="Do not use these learners.",
)
@click.option("--search", metavar="MODE", help="The search strategy.")
@click.option("--grammar", metavar="FILE", help="The search space.")
@click.option(
    "--max-evaluations", type=click.IntRange(1), metavar="N", help="Train at most N pipelines."
)
@click.option(
    "--cv", type=click.IntRange(2), metavar="N", help="The number of cross-validation folds."
)
@click.option("--no-ensemble", is_flag=True, help="Keep the best pipeline, not an ensemble.")
@click.option(
    "--jobs", "n_jobs", type=int, metavar="N", help="Cores to use.  [default: all available]"
)
@click.option("--memory-limit", metavar="SIZE", help="Such as 4GB.")
@click.option(
    "--max-latency", type=options.Duration(), help="The latency limit for one row, such as 5ms."
)
@click.option(
    "--exportable", is_flag=True, default=None, help="Use only pipelines that can be exported."
)
@options.create_single_option(
    "--store", metavar="FILE", help="A provenance store to learn from and add to."
)
@click.option("--scheduler", metavar="ADDRESS", help="Train on this Dask cluster.")
@click.option("--resume", is_flag=True, help="Continue an earlier fit with the same output.")
@options.trust
@options.as_json
def fit(
    table: str,
    file_options: options.FileOptions,
    target: tuple[str, ...],
    output: str | None,
    task: str | None,
    weight: str | None,
    group: str | None,
    validation: str | None,
    no_ensemble: bool,
    scheduler: str | None,
    resume: bool,
    trust: tuple[str, ...],
    as_json: bool,
    **estimator_options: Any,
) -> None:
    """Search for a model that predicts one column of TABLE from the others, and save it.

    TABLE is a CSV, TSV, Parquet, Excel or ARFF file, compressed or not, or - for standard input.
    Ctrl-C ends the search and saves the best model so far.
    """
    is_forecasting = forecast.is_forecasting_fit(click.get_current_context())
    if validation and estimator_options["cv"]:
        raise click.UsageError("--validation replaces cross-validation, so --cv cannot be used.")
    if output is None:
        output = get_default_output(table)
        if Path(output).exists() and not resume:
            raise click.UsageError(f"{output} exists. To replace it, pass it as --output.")
    checkpoint = Path(output + ".partial")
    for path in (output, str(checkpoint)):
        inputs = (table, validation, estimator_options["store"], estimator_options["grammar"])
        check_output(path, FileType.MODEL, *inputs)
    if is_forecasting:
        if len(set(target)) > 1:
            raise click.UsageError("--horizon takes one --target.")
        estimator_options["ensemble"] = not no_ensemble
        forecast.fit_forecaster(table, file_options, target[0], output, as_json, estimator_options)
        return
    if checkpoint.exists() and not resume:
        print_message(
            f"Note: {checkpoint} is the checkpoint of an unfinished fit. --resume continues it.",
            err=True,
        )
    from pipeseer.cli.labelled import read_labelled_data, read_validation_set

    model = load_model_to_resume(checkpoint, Path(output), trust) if resume else None
    if model is None and task is None and implies_regression(estimator_options):
        task = "regression"
    if model is not None:
        task = task or ("classification" if hasattr(model, "classes_") else "regression")
    column_types = (getattr(model, "column_types", None) or {}) | estimator_options["column_types"]
    data = read_labelled_data(
        table,
        target,
        weight=weight,
        group=group,
        as_written=[name for name, value in column_types.items() if value != "number"],
        **file_options,
    )
    is_classification, task_reason = resolve_task(data, task)
    validation_set = read_validation_set(validation, data, is_classification, weight, file_options)
    params = build_estimator_params(data, estimator_options, is_classification)
    if no_ensemble:
        params["ensemble"] = False
    row_count, column_count = data.X.shape
    if not as_json:
        names = ", ".join(repr(column.name) for column in data.targets)
        noun = "targets" if data.targets[1:] else "target"
        print_message(f"Read {row_count:,} rows, {column_count:,} columns and the {noun} {names}.")
        print_message(task_reason)
    if model is None:
        model = pipeseer.AutoClassifier() if is_classification else pipeseer.AutoRegressor()
    elif is_classification != hasattr(model, "classes_"):
        raise click.UsageError(f"--task is {task}, but the model to resume has the other task.")
    else:
        params["warm_start"] = True
    with ExitStack() as stack:
        client = stack.enter_context(connect_to_scheduler(scheduler)) if scheduler else None
        model.set_params(**params, client=client, checkpoint=str(checkpoint))
        rows = {"sample_weight": data.sample_weight, "groups": data.groups}
        model.fit(data.X, data.y, **rows, **validation_set)
        model.set_params(client=None, checkpoint=None, warm_start=False)
        model.save(output)
    checkpoint.unlink(missing_ok=True)
    print_model_summary(model, as_json, output, rows=row_count, task_reason=task_reason)


def get_default_output(table: str) -> str:
    path = Path("model" if table == "-" else Path(table).name or "model")
    is_compressed = path.suffix.lower() in COMPRESSION_SUFFIXES
    return (Path(path.stem) if is_compressed else path).stem + ".seer"


def load_model_to_resume(
    checkpoint: Path, output: Path, trust: tuple[str, ...]
) -> AutoEstimator | None:
    for path in (checkpoint, output):
        if path.exists():
            print_message(f"Note: Resuming from {path}.", err=True)
            return options.load_model(path, trust)
    print_message(f"Note: Neither {checkpoint} nor {output} exists. Starting a new fit.", err=True)
    return None


def implies_regression(estimator_options: dict[str, Any]) -> bool:
    """Counts with few distinct values would otherwise be taken for classes."""
    from pipeseer.tasks.metric_specs import find_metric_spec
    from pipeseer.tasks.objectives import get_objective

    if estimator_options["quantiles"]:
        return True
    if name := estimator_options["objective"]:
        return not get_objective(name).is_classification
    spec = find_metric_spec(estimator_options["metric"] or "")
    return spec is not None and not spec.objective.is_classification


def resolve_task(data: LabelledData, task: str | None) -> tuple[bool, str]:
    """Return whether the task is classification and why, and convert `data.y` accordingly."""
    from pipeseer.cli import labelled
    from pipeseer.data.target import infer_task

    numbers = list(map(labelled.convert_numeric_strings, data.targets))
    if task is None:
        tasks, reasons = zip(*map(infer_task, numbers), strict=True)
        is_classification, reason = tasks[0], reasons[0]
        if len(numbers) > 1:
            reason = " ".join(f"{c.name}: {text}" for c, text in zip(numbers, reasons, strict=True))
        if len(set(tasks)) > 1:
            raise click.UsageError(f"{reason} Pass --task, or fit a model for each task.")
    else:
        is_classification, reason = task == "classification", f"The task is {task}."
    data.set_targets(
        list(map(labelled.parse_class_labels, data.targets)) if is_classification else numbers
    )
    return is_classification, reason


def build_estimator_params(
    data: LabelledData, estimator_options: dict[str, Any], is_classification: bool
) -> dict[str, Any]:
    """Return the estimator parameters that options set, with the file's column names."""
    from pipeseer.cli.columns import find_column, find_columns, match_column_name
    from pipeseer.cli.labelled import infer_positive_label

    params = {
        name: value for name, value in estimator_options.items() if value not in (None, (), [], {})
    }
    if "max_evaluations" in params:
        params.setdefault("time_budget", None)
    if "ignore" in params:
        all_columns = data.X[:0].reindex(columns=[*data.X.columns, *data.non_feature_names])
        ignored = find_columns(all_columns, params["ignore"], "--ignore")
        params["ignore"] = [name for name in ignored if name not in data.non_feature_names]
    column_types = dict(params.get("column_types", {}))
    target_type = {
        column.name: column_types.pop(key)
        for column in data.targets
        if not is_classification and (key := match_column_name(str(column.name), column_types))
    }
    for name in filter(None, [params.get("time_column"), *column_types]):
        is_feature = match_column_name(name, data.X.columns)
        if not is_feature and match_column_name(name, data.non_feature_names):
            raise click.UsageError(
                f"{name!r} is the target, the weight or the group. "
                "--type and --time-column apply only to feature columns."
            )
    if "time_column" in params:
        params["time_column"] = find_column(data.X, params["time_column"], "--time-column")
    if "column_types" in params:
        params["column_types"] = target_type | {
            find_column(data.X, name, "--type"): column_type
            for name, column_type in column_types.items()
        }
    if "monotonic_cst" in params:
        params["monotonic_cst"] = {
            find_column(data.X, name, "--monotonic"): direction
            for name, direction in params["monotonic_cst"].items()
        }
    if str(params.get("memory_limit")).isdecimal():
        params["memory_limit"] = int(params["memory_limit"])
    if not is_classification and "pos_label" in params:
        raise click.UsageError("--pos-label is for classification, but the task is regression.")
    labels = {c.name: infer_positive_label(c) for c in data.targets if is_classification}
    if any(labels.values()):
        params.setdefault("pos_label", labels if len(labels) > 1 else labels[data.y.name])
    return params

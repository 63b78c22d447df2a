"""`pipeseer distill`."""

import click

from pipeseer.cli import options
from pipeseer.cli.outputs import FileType, check_output
from pipeseer.cli.summary import print_model_summary


@click.command(short_help="Train a small, fast model on a model's predictions.")
@options.model
@click.argument("table", required=False)
@options.file_options
@click.option(
    "--time",
    "time_budget",
    type=options.Duration(),
    default="10",
    show_default=True,
    help="The time budget, such as 10 or 5m.",
)
@options.create_output_option(required=True, help="The new model file.")
@options.as_json
def distill(
    model_file: str,
    trust: tuple[str, ...],
    table: str | None,
    file_options: options.FileOptions,
    time_budget: float,
    output: str,
    as_json: bool,
) -> None:
    """Distill MODEL into a small model that holds no training rows.

    It learns from synthetic rows, and from those of TABLE, which need no target.
    """
    check_output(output, FileType.MODEL, model_file, table)
    from pipeseer.cli.columns import read_features

    model = options.load_model(model_file, trust)
    X = None if table is None else read_features(model, table, file_options)
    student = model.distill(X, time_budget=time_budget)
    student.save(output)
    print_model_summary(student, as_json, output)

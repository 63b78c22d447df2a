"""`pipeseer refit`."""

from typing import Any

import click

from pipeseer.cli import options
from pipeseer.cli.outputs import FileType, check_output
from pipeseer.cli.summary import print_model_summary


@click.command(short_help="Retrain a model's pipelines on new rows, without a search.")
@options.model
@options.table
@options.create_output_option(required=True, help="The new model file.")
@options.target
@options.weight
@options.group
@options.validation
@options.as_json
def refit(
    model_file: str,
    trust: tuple[str, ...],
    output: str,
    validation: str | None,
    as_json: bool,
    **data_options: Any,
) -> None:
    """Retrain the pipelines of MODEL on TABLE, without a search."""
    check_output(output, FileType.MODEL, data_options["table"], validation, model_file)
    from pipeseer.cli.labelled import read_data_for_model, read_validation_set

    model = options.load_model(model_file, trust, recipe_only=True)
    data = read_data_for_model(model, **data_options)
    weight, file_options = data_options["weight"], data_options["file_options"]
    is_classification = hasattr(model, "classes_")
    validation_set = read_validation_set(validation, data, is_classification, weight, file_options)
    model = model.refit(data.X, data.y, data.sample_weight, data.groups, **validation_set)
    model.save(output)
    print_model_summary(model, as_json, output, rows=len(data.X))

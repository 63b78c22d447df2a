"""`pipeseer export`."""

from dataclasses import asdict

import click

from pipeseer.cli import options
from pipeseer.cli.console import print_json, print_message
from pipeseer.cli.outputs import FileType, check_output
from pipeseer.cli.summary import print_saved_path


@click.command(short_help="Export a model as a Python script or as ONNX.")
@options.model
@options.create_output_option(required=True, help="A .py or an .onnx file.")
@click.option(
    "--include-training-data",
    is_flag=True,
    help="Export ONNX exactly. The file may then hold training rows and rare categories.",
)
@options.as_json
def export(
    model_file: str, trust: tuple[str, ...], output: str, include_training_data: bool, as_json: bool
) -> None:
    """Export MODEL to run without pipeseer: as a training script or an ONNX model."""
    is_onnx = output.lower().endswith(".onnx")
    check_output(output, FileType.ONNX if is_onnx else FileType.SCRIPT, model_file)
    model = options.load_model(model_file, trust)
    agreement = model.export(output, include_training_data=include_training_data)
    if agreement is not None and as_json:
        print_json({"output": output, "agreement": asdict(agreement)})
        return
    if agreement is not None:
        print_message(str(agreement))
    print_saved_path(output, as_json)

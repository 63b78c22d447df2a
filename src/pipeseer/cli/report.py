"""`pipeseer report`."""

from pathlib import Path

import click

import pipeseer
from pipeseer.cli import options
from pipeseer.cli.outputs import FileType, check_output
from pipeseer.cli.summary import print_saved_path


@click.command(short_help="Write an HTML report on a model.")
@options.model
@options.create_output_option(help="[default: the model's name, with .html]")
@options.as_json
def report(model_file: str, trust: tuple[str, ...], output: str | None, as_json: bool) -> None:
    """Write one HTML file with the scores, pipelines and feature importances of MODEL."""
    output = output or Path(model_file).stem + ".html"
    check_output(output, FileType.REPORT, model_file)
    pipeseer.load(model_file, trusted=list(trust)).report(output)
    print_saved_path(output, as_json)

"""`pipeseer explain`."""

from typing import Any

import click

from pipeseer.cli import options
from pipeseer.cli.outputs import FileType, check_output


@click.command(short_help="Compute each feature's contribution to each prediction.")
@options.model
@options.table
@options.table_output
@click.option(
    "--top-k", type=click.IntRange(1), metavar="K", help="Write only K reason codes for each row."
)
@options.as_json
def explain(
    model_file: str, trust: tuple[str, ...], top_k: int | None, **stream_options: Any
) -> None:
    """Write each feature's contribution to the prediction for each row of TABLE."""
    check_output(stream_options["output"], FileType.TABLE, stream_options["table"], model_file)
    from pipeseer.cli.streaming import get_id_keys, stream_results
    from pipeseer.data.files.reader import normalize_column_name

    model = options.load_model(model_file, trust)
    # An ID column that the model dropped contributes only zeros, so its values replace them.
    id_keys = get_id_keys(stream_options["id_columns"])
    dropped_names = model.findings_.names("dropped")
    unused_ids = [name for name in dropped_names if normalize_column_name(name) in id_keys]
    omitted = [] if top_k else unused_ids
    stream_results(
        model,
        lambda estimator, X: estimator.explain(X, top_k).drop(columns=omitted),
        **stream_options,
    )

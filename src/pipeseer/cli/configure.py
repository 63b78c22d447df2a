"""`pipeseer configure`: tunes the ML4ML predictor on a store."""

from itertools import product
from pathlib import Path
from typing import Any

import click

from pipeseer.cli.console import format_error, print_message
from pipeseer.prediction.ml4ml.configuration import DEFAULT_P3M_STEPS, DDNet


def parse_names(ctx: Any, param: Any, value: str) -> list[Any]:
    return list(dict.fromkeys(item.strip().lower() for item in value.split(",")))


def parse_integers(ctx: Any, param: Any, value: str) -> list[int]:
    return [click.INT.convert(item, param, ctx) for item in parse_names(ctx, param, value)]


@click.command(context_settings={"show_default": True})
@click.argument("store_path", metavar="STORE", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--tables",
    "directory",
    metavar="DIRECTORY",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The tables that were collected, for their difficulty numbers and meta-features.",
)
@click.option("--role", default="train", help="Read only the tables of this role.")
@click.option("--metric", help="The metric to predict.  [default: the most common]")
@click.option("--pool", metavar="FILE|NAME", help="Learn only from this pool's runs.")
@click.option(
    "--layers", default="3", callback=parse_integers, metavar="N,...", help="DDNet's depths."
)
@click.option(
    "--width", default="256", callback=parse_integers, metavar="N,...", help="DDNet's widths."
)
@click.option(
    "--activation",
    default="relu",
    callback=parse_names,
    metavar="NAME,...",
    help="DDNet's activations: relu, tanh, gelu or sigmoid.",
)
@click.option(
    "--steps", type=click.IntRange(1), default=DEFAULT_P3M_STEPS, help="The maximum steps per P3M."
)
def configure(
    store_path: str,
    directory: Path | None,
    role: str,
    metric: str | None,
    pool: str | None,
    layers: list[int],
    width: list[int],
    activation: list[str],
    steps: int,
) -> None:
    """Choose the encodings and the threshold with which ML4ML best predicts STORE's runs.

    The choice is saved in STORE, for predictor="ml4ml". Repeat the command to finish an
    interrupted one.
    """
    ddnets = [DDNet(*shape) for shape in product(layers, width, activation)]

    from tqdm import tqdm

    from pipeseer.provenance.store import Store, StoreError
    from pipeseer.training.manifest import read_manifest, select_entries
    from pipeseer.training.ml4ml_selection import RunSelection, attach_missing_metadata
    from pipeseer.training.ml4ml_tuning import ConfigurationSearch
    from pipeseer.training.pool import read_pool

    entries = [] if directory is None else select_entries(read_manifest(directory), role, (), ())
    try:
        with Store(store_path, create=False) as store:
            selection = RunSelection.from_store(
                store, metric, None if pool is None else read_pool(pool)
            )
            for name, metadata in attach_missing_metadata(store, selection, entries, ddnets):
                if isinstance(metadata, Exception):
                    print_message(f"Warning: {name} is skipped: {format_error(metadata)}", err=True)
                else:
                    numbers = ", ".join(
                        f"{metadata.difficulty[str(ddnet)]:.3f}" for ddnet in ddnets
                    )
                    print_message(f"{name}: difficulty number {numbers}")
            search = ConfigurationSearch(store, selection, ddnets, steps)
            if skipped_count := len(selection.tables) - len(search.datasets):
                print_message(
                    f"Skipped {skipped_count} of the tables, which have no difficulty number"
                )
            for _ in tqdm(
                search.evaluate_candidates(),
                total=len(search.candidates),
                disable=None,
                leave=False,
            ):
                pass
            best, error = search.save_best()
    except StoreError as store_error:
        raise click.ClickException(str(store_error)) from store_error
    target_name = f"log({best.metric})" if selection.transform.is_loss else best.metric
    print_message(f"Mean absolute error of {target_name} on {len(search.datasets)} held-out tables")
    print_message(search.tabulate_errors().to_string(float_format="{:.3f}".format, na_rep=""))
    print_message(
        f"{store_path}: {best.data_encoding} and {best.pipeline_encoding}, threshold "
        f"{best.threshold:g}, DDNet {best.ddnet}; error {error:.3f}"
    )

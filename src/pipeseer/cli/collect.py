"""`pipeseer collect`: records pipeline evaluations on a directory of datasets."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pipeseer.cli.cluster import connect_to_scheduler
from pipeseer.cli.console import print_message
from pipeseer.cli.options import Decorator, Duration, split_commas

if TYPE_CHECKING:
    from pipeseer.training.collect import CollectionSummary


def parse_row_limits(ctx: click.Context, param: Any, values: tuple[str, ...]) -> list[int]:
    items = split_commas(ctx, param, values) or [""]
    for item in items:
        if item != "all" and not (item.isdecimal() and item[0] != "0" and int(item) >= 10):
            raise click.BadParameter(f"{item!r} is not a size: pass an integer from 10, or all.")
    return [sys.maxsize if item == "all" else int(item) for item in items]


def create_list_option(*names: str, callback: Any = split_commas, **settings: Any) -> Decorator:
    return click.option(*names, multiple=True, callback=callback, **settings)


def format_summary(summary: CollectionSummary) -> str:
    parts = [f"{count} {status}" for status, count in summary.status_counts.most_common()]
    if parts:
        parts[-1] += f" in {summary.cpu_seconds:.1f} s"
    if summary.existing_count or not (parts or summary.error_message):
        parts.append(f"{summary.existing_count} recorded before")
    if summary.error_message:
        parts.append(f"not finished: {summary.error_message}")
    return f"{summary.name}, {summary.row_count:,} rows: {', '.join(parts)}"


@click.command(context_settings={"show_default": True})
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("store_path", metavar="STORE", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--pool", metavar="FILE|NAME", help="A file with one pipeline per line, or core or alphad3m."
)
@click.option("--sample", type=click.IntRange(0), default=0, help="Random pipelines per table.")
@click.option("--grammar", metavar="FILE|NAME", help="The grammar to sample from.")
@click.option("--tpot", type=click.IntRange(0), default=0, help="TPOT pipelines per table.")
@click.option("--role", default="train", help="Only the tables of this role.")
@create_list_option("--tables", metavar="NAME,...", help="Only these tables.")
@create_list_option(
    "--suite", "suites", metavar="NAME,...", help="Only the tables of these suites."
)
@create_list_option(
    "--rows",
    "row_limits",
    callback=parse_row_limits,
    default=["5000"],
    metavar="N,...",
    help="The maximum number of training rows, or all. Each value is one pass over the tables.",
)
@click.option(
    "--cap",
    "cpu_time_limit",
    type=Duration(),
    default="20",
    help="The CPU time limit per pipeline.",
)
@click.option("--curves", is_flag=True, help="Also record learning curves.")
@click.option(
    "--folds",
    type=click.IntRange(1, 5),
    help="Validate on this many of the 5 folds.  [default: fewer on larger tables]",
)
@click.option("--jobs", type=click.IntRange(1), help="Processes.  [default: one per core]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option(
    "--keep-predictions",
    "predictions_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also save full predictions and their targets here.",
)
def collect(
    directory: Path,
    store_path: Path,
    pool: str | None,
    sample: int,
    grammar: str | None,
    tpot: int,
    role: str,
    tables: list[str],
    suites: list[str],
    row_limits: list[int],
    cpu_time_limit: float,
    curves: bool,
    folds: int | None,
    jobs: int | None,
    scheduler: str | None,
    predictions_directory: Path | None,
) -> None:
    """Evaluate pipelines on the tables in DIRECTORY, and record the runs in STORE.

    DIRECTORY contains manifest.csv (name, role, task, train_rows) and a <name>.parquet per table,
    with the column `target`. Repeat the command to finish an interrupted collection.
    """
    if pool is None and not sample and not tpot:
        raise click.UsageError("Give --pool, --sample, --tpot or several of them.")
    if curves and tpot:
        raise click.UsageError("--curves excludes --tpot, whose pipelines cannot be paused.")
    if jobs and scheduler:
        raise click.UsageError("Pass --jobs or --scheduler: a cluster uses all of its threads.")

    from pipeseer.provenance.store import Store, StoreError
    from pipeseer.space.grammar.grammar import resolve_grammar
    from pipeseer.training import collect as collection
    from pipeseer.training.collection_handler import create_collection_executor
    from pipeseer.training.manifest import read_manifest, select_entries
    from pipeseer.training.pool import read_pool

    entries = select_entries(read_manifest(directory), role, tables, suites)
    pipelines = [] if pool is None else read_pool(pool)
    config = collection.CollectionConfig(
        pipelines,
        sample,
        resolve_grammar(grammar),
        row_limits,
        cpu_time_limit,
        predictions_directory,
        (load_tpot_sampler(), tpot) if tpot else None,
        curves,
        folds,
    )
    if predictions_directory is not None:
        predictions_directory.mkdir(parents=True, exist_ok=True)
    task_count, run_count, failure_count = (
        len(collection.plan_collection(entries, row_limits)),
        0,
        0,
    )
    try:
        with ExitStack() as stack:
            store = stack.enter_context(Store(store_path))
            client = None
            if scheduler is not None:
                client = stack.enter_context(connect_to_scheduler(scheduler))
            executor = create_collection_executor(jobs, client)
            stack.enter_context(closing(executor))
            for count, summary in enumerate(
                collection.collect_runs(entries, store, config, executor), 1
            ):
                print_message(f"{count}/{task_count} {format_summary(summary)}")
                run_count += summary.status_counts.total()
                failure_count += bool(summary.error_message)
    except StoreError as error:
        raise click.ClickException(str(error)) from error
    print_message(f"{store_path}: {run_count:,} new run{'' if run_count == 1 else 's'}")
    if failure_count:
        raise click.ClickException(
            f"{failure_count} of the {task_count} tables could not be finished."
        )


def load_tpot_sampler() -> Any:
    from pipeseer.integrations.tpot.version_check import require_tpot

    try:
        require_tpot()
    except ImportError as error:
        raise click.UsageError(f"--tpot: {error}") from None
    from pipeseer.integrations.tpot.sampling import sample_tpot_pipelines

    return sample_tpot_pipelines

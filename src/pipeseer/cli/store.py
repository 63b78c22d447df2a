"""`pipeseer store`: lists, merges, imports and exports provenance stores."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pipeseer.cli.console import print_message
from pipeseer.cli.outputs import FileType, check_output
from pipeseer.runtime.text import format_count

if TYPE_CHECKING:
    from pipeseer.provenance.store import Store

FILE_PATH = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE_PATH = click.Path(exists=True, dir_okay=False, path_type=Path)


@contextmanager
def open_store(path: Path) -> Iterator[Store]:
    from pipeseer.provenance.store import Store, StoreError

    try:
        with Store(path) as run_store:
            yield run_store
    except StoreError as error:
        raise click.ClickException(str(error)) from error


@click.group()
def store() -> None:
    """List, merge, import and export stores of earlier runs."""


@store.command("list")
@click.argument("path", metavar="STORE", type=EXISTING_FILE_PATH)
@click.option("--json", "as_json", is_flag=True, help="Print every statistic, as JSON.")
def list_tables(path: Path, as_json: bool) -> None:
    """Show the tables in STORE, and how many runs each has."""
    with open_store(path) as run_store:
        tables = run_store.tables().reset_index()
        attachments = run_store.attachments()
    if as_json:
        click.echo(tables.to_json(orient="records", double_precision=15))
        return
    if len(tables):
        summary = tables.filter(["table_id", "name", "family", "task", "rows", "runs"]).fillna("-")
        print_message(summary.to_string(index=False, float_format="{:.0f}".format))
    print_message(
        f"{format_count(tables['runs'].sum(), 'run')} on {format_count(len(tables), 'table')}"
    )
    if attachments:
        prefixes = sorted({name.partition("/")[0] for name in attachments})
        print_message(f"{format_count(len(attachments), 'attachment')}: {', '.join(prefixes)}")


@store.command()
@click.argument("path", metavar="STORE", type=FILE_PATH)
@click.argument("others", metavar="OTHER...", nargs=-1, required=True, type=EXISTING_FILE_PATH)
def merge(path: Path, others: tuple[Path, ...]) -> None:
    """Add the runs of each OTHER store to STORE, which is created if missing."""
    with open_store(path) as run_store:
        for other in others:
            print_message(f"{other}: {format_count(run_store.merge(other), 'new run')}")


@store.command("import")
@click.argument("path", metavar="STORE", type=FILE_PATH)
@click.argument("source", type=click.Path(exists=True, path_type=Path))
def import_runs(path: Path, source: Path) -> None:
    """Add runs to STORE, which is created if missing.

    SOURCE is a file from `pipeseer store export`, or a directory with the runs.parquet and
    metafeatures.parquet of an extract of the D3M MetaLearning Database.
    """
    with open_store(path) as run_store:
        if source.is_dir():
            added_count, skipped_count = run_store.import_d3m(source)
        else:
            added_count, skipped_count = run_store.import_parquet(source), 0
    print_message(f"{source}: {format_count(added_count, 'new run')}")
    if skipped_count:
        print_message(
            f"Skipped {format_count(skipped_count, 'run')}: incomplete, or of other tasks"
        )


@store.command()
@click.argument("path", metavar="STORE", type=EXISTING_FILE_PATH)
@click.argument("output", type=FILE_PATH)
def export(path: Path, output: Path) -> None:
    """Write all of STORE to OUTPUT, one compact .parquet file."""
    check_output(str(output), FileType.STORE_EXPORT, str(path))
    with open_store(path) as run_store:
        print_message(f"{output}: {format_count(run_store.export_parquet(output), 'run')}")

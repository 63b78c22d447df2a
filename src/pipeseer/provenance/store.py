"""The provenance store: which pipelines were evaluated on which datasets, and their results."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from os import PathLike
from pathlib import Path
from sqlite3 import Connection
from typing import Self

import pandas as pd

from pipeseer.provenance.attachments import (
    insert_attachments,
    replace_attachment,
    select_attachment_names,
    select_attachments,
)
from pipeseer.provenance.database import Database, StoreError, report_corruption
from pipeseer.provenance.records import Profile, Result
from pipeseer.provenance.rows import Rows, RunRow, TableRow, build_runs_frame

__all__ = ["Store", "StoreError", "open_store"]

_RUNS_PER_TRANSACTION = 2000  # Limits how long a large import blocks other writers.

_RUN_COLUMNS = ["pipeline_id" if field == "pipeline" else field for field in RunRow._fields]
_RUN_VALUES = [
    "(SELECT pipeline_id FROM pipelines WHERE pipeline = ?)" if field == "pipeline" else "?"
    for field in RunRow._fields
]
_INSERT_RUN = (
    f"INSERT INTO runs ({', '.join(_RUN_COLUMNS)}) VALUES ({', '.join(_RUN_VALUES)})"
    " ON CONFLICT (run_id) DO NOTHING"
)
_INSERT_PIPELINE = "INSERT INTO pipelines (pipeline) VALUES (?) ON CONFLICT DO NOTHING"
_INSERT_TABLE = "INSERT INTO tables VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
_SELECT_RUNS = (
    f"SELECT {', '.join(RunRow._fields)} FROM runs LEFT JOIN pipelines USING (pipeline_id)"
)


class Store:
    """An SQLite file of dataset profiles and their runs. It contains no training data.

    Any number of threads and processes on one machine may use it concurrently.

    Parameters
    ----------
    path : str or path-like
        The store's file.
    create : bool, default=True
        Whether to create the file if it does not exist.

    Attributes
    ----------
    path : pathlib.Path
        The absolute path of the file.

    Raises
    ------
    StoreError
        From the constructor and every method, if the file cannot be read or written, is not a
        store, or is damaged.
    """

    def __init__(self, path: str | PathLike[str], *, create: bool = True) -> None:
        self._initialize(Path(path).expanduser().absolute(), create=create)
        with self._open_transaction():
            pass  # Rejects an invalid file before any work depends on it.

    def add_table(
        self, profile: Profile, name: str | None = None, family: str | None = None
    ) -> str:
        """Record a dataset.

        Parameters
        ----------
        profile : Profile
            The task and the meta-features.
        name : str, optional
            A display name.
        family : str, optional
            A label shared by datasets that are the same data in another form.

        Returns
        -------
        table_id : str
            A hash of the three arguments, so it is the same in every store.
        """
        table = TableRow.from_profile(profile, name, family)
        self._insert_rows(Rows([table]))
        self._known_table_ids.add(table.table_id)
        return table.table_id

    def add(self, table_id: str, result: Result, versions: Mapping[str, int]) -> None:
        """Record a run. Once this returns, the run survives a killed process.

        If the write fails, as on a full disk, the next `add` or `close` retries it.

        Parameters
        ----------
        table_id : str
            The id that `add_table` returned.
        result : Result
            The outcome of the evaluation.
        versions : mapping of str to int
            The version of each primitive in the pipeline.
        """
        if table_id not in self._known_table_ids:
            self.profile(table_id)
        self._flush_runs(RunRow.from_result(table_id, result, versions))

    def profile(self, table_id: str) -> Profile:
        """Return the profile of the dataset `table_id`."""
        with self._open_transaction() as connection:
            query = "SELECT * FROM tables WHERE table_id = ?"
            if (row := connection.execute(query, [table_id]).fetchone()) is None:
                raise StoreError(f"the store {self.path} has no table with the id {table_id!r}")
            self._known_table_ids.add(table_id)
            return TableRow(*row).to_profile()

    def profiles(self) -> dict[str, Profile]:
        """Return every dataset's profile by table id, oldest first."""
        with self._open_transaction() as connection:
            return {table.table_id: table.to_profile() for table in _select_tables(connection)}

    def results(self, table_id: str, versions: Mapping[str, int] | None = None) -> list[Result]:
        """Return one dataset's results with their derivations, oldest first.

        Parameters
        ----------
        table_id : str
            The id that `add_table` returned.
        versions : mapping of str to int, optional
            If given, only runs of these primitive versions and of the current evaluation protocol.

        Returns
        -------
        results : list of Result
        """
        runs = self._get_runs(table_id, versions)
        with report_corruption(self.path):
            return [run.to_result() for run in runs]

    def tables(self) -> pd.DataFrame:
        """Return a row per dataset: `name`, `family`, `task`, `runs` and each meta-feature."""
        with self._open_transaction() as connection:
            tables = _select_tables(connection)
            counts = dict(connection.execute("SELECT table_id, count(*) FROM runs GROUP BY 1"))
            index = pd.Index([table.table_id for table in tables], name="table_id")
            statistics = pd.DataFrame([table.to_profile().statistics for table in tables], index)
        labels = [(t.name, t.family, t.task, counts.get(t.table_id, 0)) for t in tables]
        frame = pd.DataFrame(labels, index, ["name", "family", "task", "runs"])
        return frame.join(statistics.rename(columns={name: f"{name}_statistic" for name in frame}))

    def runs(
        self, table_id: str | None = None, versions: Mapping[str, int] | None = None
    ) -> pd.DataFrame:
        """Return a row per run, with the columns `score_<metric>` and `test_score_<metric>`.

        Parameters
        ----------
        table_id : str, optional
            If given, only this dataset's runs.
        versions : mapping of str to int, optional
            As in `results`.

        Returns
        -------
        runs : pandas.DataFrame
        """
        runs = self._get_runs(table_id, versions)
        with report_corruption(self.path):
            return build_runs_frame(runs)

    def rows(self, table_ids: Collection[str] | None = None) -> Rows:
        """Return the validated rows of the store. `table_ids`, if given, selects the runs."""
        with self._open_transaction() as connection:
            if table_ids is None:
                (status,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
                if status != "ok":
                    raise ValueError(status)
            selected_ids = [None] if table_ids is None else table_ids
            runs = [run for table_id in selected_ids for run in _select_runs(connection, table_id)]
            rows = Rows(_select_tables(connection), runs, select_attachments(connection))
        with report_corruption(self.path):
            rows.validate_values()
        return rows

    def attach(self, name: str, content: bytes) -> None:
        """Store `content` under `name`, replacing the current attachment of that name."""
        if not (isinstance(name, str) and name and isinstance(content, bytes)):
            raise StoreError(
                f"an attachment to {self.path} needs a name and bytes, but got name={name!r} "
                f"and content of type {type(content).__name__}"
            )
        with self._open_transaction(write=True) as connection:
            replace_attachment(connection, name, content)

    def attachment(self, name: str) -> bytes | None:
        """Return the latest attachment named `name`, or None if there is none."""
        versions = self.attachment_versions(name)
        return versions[-1] if versions else None

    def attachment_versions(self, name: str) -> list[bytes]:
        """Return the versions of an attachment, oldest first. A merge can leave several."""
        with self._open_transaction() as connection:
            return [row.content for row in select_attachments(connection, name)]

    def attachments(self, prefix: str = "") -> list[str]:
        """Return the sorted attachment names that start with `prefix`."""
        with self._open_transaction() as connection:
            return [name for name in select_attachment_names(connection) if name.startswith(prefix)]

    def merge(self, other: Store | str | PathLike[str]) -> int:
        """Add the contents of the store `other`. Return the number of new runs."""
        if isinstance(other, Store):
            return self._insert_rows(other.rows())
        with Store(other, create=False) as store:
            return self.merge(store)

    def export_parquet(self, path: str | PathLike[str]) -> int:
        """Write the store to a compact, slightly lossy file. Return the number of runs."""
        from pipeseer.provenance.archive import write_archive

        target = Path(path)
        if target.suffix != ".parquet" or (target.exists() and target.samefile(self.path)):
            raise StoreError(
                f"cannot export to {target}: path must end in .parquet and differ from the store's"
            )
        rows = self.rows()
        write_archive(target, rows)
        return len(rows.runs)

    def import_parquet(self, path: str | PathLike[str]) -> int:
        """Merge a file that `export_parquet` wrote. Return the number of new runs."""
        from pipeseer.provenance.archive import read_archive

        return self._insert_rows(read_archive(Path(path)))

    def import_d3m(self, folder: str | PathLike[str]) -> tuple[int, int]:
        """Merge the D3M extract in `folder`. Return the numbers of new and of skipped runs."""
        from pipeseer.provenance.d3m import read_d3m

        tables, runs, skipped_count = read_d3m(Path(folder))
        return self._insert_rows(Rows(tables, runs)), skipped_count

    def close(self) -> None:
        """Close the file, which removes its write-ahead log. Any later call reopens it."""
        try:
            self._flush_runs()
        finally:
            self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    def __getstate__(self) -> str:
        return str(self.path)

    def __setstate__(self, path: str) -> None:
        # A pickled model must load where its store does not exist, so a copy connects lazily.
        self._initialize(Path(path), create=True)

    def _initialize(self, path: Path, *, create: bool) -> None:
        self.path = path
        self._database = Database(path, create=create)
        self._pending_runs: list[RunRow] = []
        self._known_table_ids: set[str] = set()

    @contextmanager
    def _open_transaction(self, *, write: bool = False) -> Iterator[Connection]:
        error_context = nullcontext() if write else report_corruption(self.path)
        with self._database.open_transaction(write=write) as connection, error_context:
            yield connection

    def _flush_runs(self, *runs: RunRow) -> None:
        with self._database.lock:
            self._pending_runs += runs
            self._insert_rows(Rows(runs=self._pending_runs))
            self._pending_runs.clear()

    def _insert_rows(self, rows: Rows) -> int:
        if rows.tables:
            with self._open_transaction(write=True) as connection:
                connection.executemany(_INSERT_TABLE, rows.tables)
        if rows.attachments:
            with self._open_transaction(write=True) as connection:
                insert_attachments(connection, rows.attachments)
        inserted_count = 0
        for start in range(0, len(rows.runs), _RUNS_PER_TRANSACTION):
            batch = rows.runs[start : start + _RUNS_PER_TRANSACTION]
            with self._open_transaction(write=True) as connection:
                connection.executemany(_INSERT_PIPELINE, [[run.pipeline] for run in batch])
                inserted_count += connection.executemany(_INSERT_RUN, batch).rowcount
        return inserted_count

    def _get_runs(self, table_id: str | None, versions: Mapping[str, int] | None) -> list[RunRow]:
        if table_id is not None:
            self.profile(table_id)
        with self._open_transaction() as connection:
            runs = _select_runs(connection, table_id)
            return [run for run in runs if versions is None or run.is_current(versions)]


def open_store(store: Store | str | PathLike[str] | None) -> AbstractContextManager[Store | None]:
    """Resolve a `store=` argument. The context closes the store only if it opened it."""
    return nullcontext(store) if store is None or isinstance(store, Store) else Store(store)


def _select_tables(connection: Connection) -> list[TableRow]:
    return [TableRow(*row) for row in connection.execute("SELECT * FROM tables ORDER BY rowid")]


def _select_runs(connection: Connection, table_id: str | None) -> list[RunRow]:
    where, values = ("", []) if table_id is None else ("WHERE table_id = ?", [table_id])
    rows = connection.execute(f"{_SELECT_RUNS} {where} ORDER BY runs.rowid", values)
    return [RunRow.from_stored_values(row) for row in rows]

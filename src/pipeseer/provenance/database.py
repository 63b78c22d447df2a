"""A store's SQLite file: its schema, and a connection that threads and processes can share."""

import os
import sqlite3
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from threading import RLock

SCHEMA_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"seer")
_BUSY_TIMEOUT_SECONDS = 30.0

_ATTACHMENTS_SCHEMA = (
    """CREATE TABLE attachments (
        attachment TEXT NOT NULL, written INTEGER NOT NULL, digest BLOB NOT NULL,
        content BLOB NOT NULL, UNIQUE (attachment, written, digest)
    )""",
    "PRAGMA user_version = 2",
)
_SCHEMA = (
    """CREATE TABLE tables (
        table_id TEXT NOT NULL UNIQUE, name TEXT, family TEXT,
        task TEXT NOT NULL, statistics TEXT NOT NULL
    )""",
    "CREATE TABLE pipelines (pipeline_id INTEGER PRIMARY KEY, pipeline TEXT NOT NULL UNIQUE)",
    """CREATE TABLE runs (
        run_id INTEGER NOT NULL UNIQUE,
        table_id TEXT NOT NULL REFERENCES tables (table_id),
        pipeline_id INTEGER NOT NULL REFERENCES pipelines,
        status TEXT NOT NULL, reason TEXT NOT NULL,
        loss REAL, seconds REAL, stages INTEGER, rows INTEGER,
        scores TEXT NOT NULL, test_scores TEXT NOT NULL,
        fold_losses TEXT NOT NULL, fold_seconds TEXT NOT NULL,
        derivation TEXT NOT NULL, protocol INTEGER NOT NULL, versions TEXT NOT NULL,
        sketch BLOB, test_sketch BLOB
    )""",
    "CREATE INDEX runs_by_table ON runs (table_id)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    *_ATTACHMENTS_SCHEMA,
)
# SQLite has no page checksums, so corruption often surfaces only when a value is decoded.
_DECODING_ERRORS = (ValueError, TypeError, LookupError, AttributeError, OverflowError)

_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_databases_lock = RLock()
_locked_for_fork: list[Database] = []


class StoreError(Exception):
    """A store, or an exported file of runs, cannot be read or written."""


class Database:
    """Connects on first use, and again after `close` or a fork.

    The write-ahead log lets readers run concurrently with a writer, and makes a commit survive a
    killed process without waiting for the disk.
    """

    def __init__(self, path: Path, *, create: bool) -> None:
        self.lock = RLock()
        self._path = path
        self._create = create
        self._connection: sqlite3.Connection | None = None
        self._snapshot_signature: tuple[int, ...] | None = None
        with _databases_lock:
            _databases.add(self)

    @contextmanager
    def open_transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Commit if the block succeeds, and roll back otherwise."""
        with self.lock:
            try:
                with (connection := self._get_connection()):
                    connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    yield connection
            except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
                verb = "write to" if write else "read"
                raise StoreError(f"cannot {verb} the store {self._path}: {error}") from error

    def close(self) -> None:
        with self.lock:
            if self._connection is not None:
                self._finalizer()
                self._connection = self._snapshot_signature = None

    def _get_connection(self) -> sqlite3.Connection:
        if self._snapshot_signature and self._snapshot_signature != self._get_file_signature():
            self.close()
        if self._connection is None:
            self._check_path()
            self._connection = self._connect()
            self._finalizer = weakref.finalize(self, self._connection.close)
            try:
                self._initialize(self._connection)
            except BaseException:
                self.close()
                raise
        return self._connection

    def _check_path(self) -> None:
        path = self._path
        if not path.parent.is_dir():
            raise StoreError(f"cannot open the store {path}: its directory does not exist")
        if path.is_dir():
            raise StoreError(f"{path} is a directory, but a store is a file")
        if not (self._create or path.exists()):
            raise StoreError(f"there is no store at {path}")

    def _connect(self) -> sqlite3.Connection:
        """Connect to the file or, if its directory is read-only, to a snapshot in memory.

        SQLite cannot create the log there, so it reads only with `immutable=1`, which takes no
        locks. Another user may still write, so a copy counts only if the file did not change.
        """
        uri = self._path.as_uri()
        while self._path.exists() and not os.access(self._path.parent, os.W_OK):
            if (signature := self._get_file_signature()) is None:
                break
            snapshot = _open_connection(":memory:")
            try:
                with closing(_open_connection(f"{uri}?mode=ro&immutable=1")) as source:
                    source.backup(snapshot)
            except sqlite3.DatabaseError:
                if signature == self._get_file_signature():
                    snapshot.close()
                    raise
            if signature == self._get_file_signature():
                snapshot.execute("PRAGMA query_only = ON")
                self._snapshot_signature = signature
                return snapshot
            snapshot.close()
        return _open_connection(uri)

    def _get_file_signature(self) -> tuple[int, ...] | None:
        """Identify the file's current content. None if a log exists, which readers can share."""
        if Path(f"{self._path.resolve()}-wal").exists():
            return None
        status = self._path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _initialize(self, connection: sqlite3.Connection) -> None:
        if self._is_empty(connection):
            if not self._create:
                raise StoreError(f"{self._path} is empty, and not a pipeseer store")
            _enable_write_ahead_log(connection)
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                if self._is_empty(connection):  # Another process may have created the schema.
                    for statement in _SCHEMA:
                        connection.execute(statement)
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA foreign_keys = ON")

    def _is_empty(self, connection: sqlite3.Connection) -> bool:
        """Raise `StoreError` if the file is neither empty nor a store of a known version."""
        try:
            application_id, version, entry_count = connection.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master)"
                " FROM pragma_application_id, pragma_user_version"
            ).fetchone()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise
            raise StoreError(f"{self._path} is not a pipeseer store") from None
        if not application_id and not entry_count:
            return True
        if application_id != _APPLICATION_ID:
            raise StoreError(f"{self._path} is another program's database, not a pipeseer store")
        check_version(self._path, version)
        return False


@contextmanager
def report_corruption(path: Path) -> Iterator[None]:
    """Convert an error in decoding the contents of `path` to a `StoreError`."""
    try:
        yield
    except _DECODING_ERRORS as error:
        raise StoreError(f"{path} is damaged ({type(error).__name__}: {error})") from error


def check_version(path: Path, version: int) -> None:
    if not 1 <= version <= SCHEMA_VERSION:
        raise StoreError(
            f"{path} has schema version {version}, but this pipeseer reads versions 1 to "
            f"{SCHEMA_VERSION}: upgrade pipeseer"
        )


def has_attachments(connection: sqlite3.Connection) -> bool:
    return connection.execute("PRAGMA user_version").fetchone()[0] >= 2


def migrate_schema(connection: sqlite3.Connection) -> None:
    """Upgrade a version 1 store within the caller's transaction.

    Only the first attachment requires this, so reading a store never modifies it.
    """
    if not has_attachments(connection):
        for statement in _ATTACHMENTS_SCHEMA:
            connection.execute(statement)


def _open_connection(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(
        uri, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )


def _enable_write_ahead_log(connection: sqlite3.Connection) -> None:
    # SQLite does not always apply the busy timeout when it changes the journal mode.
    deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def _close_before_fork() -> None:
    """A child inherits SQLite's record of file locks, but not the locks.

    Its new connections would then take none, and the parent could delete the log under them.
    """
    _databases_lock.acquire()
    for database in list(_databases):
        database.lock.acquire()
        _locked_for_fork.append(database)
        database.close()


def _unlock_after_fork() -> None:
    while _locked_for_fork:
        _locked_for_fork.pop().lock.release()
    _databases_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork,
        after_in_parent=_unlock_after_fork,
        after_in_child=_unlock_after_fork,
    )

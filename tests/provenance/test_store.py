import os
import pickle
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pipeseer.provenance import rows
from pipeseer.provenance.records import Profile, Result
from pipeseer.provenance.store import Store, StoreError
from pipeseer.space.pipeline import Move
from pipeseer.space.syntax import parse_pipeline

PROFILE = Profile("binary", {"rows": 500, "classes": np.int64(2)})
VERSIONS = {"numbers": 1, "dates": 1, "linear": 2, "forest": 1}
COMPLETE = Result(
    parse_pipeline("[numbers, dates] linear(alpha=0.5, kind='it\\'s')"),
    "ok",
    scores={"roc_auc": 0.875, "log_loss": np.float32(0.25)},
    loss=0.25,
    fold_losses=(0.125, float("inf")),
    fold_seconds=(0.5, 1.5),
    seconds=2.0,
    stages=np.int64(40),
    rows=400,
    derivation=(Move("<pipeline> ::= <a>", 0.5, 3, 0.75), Move("<a> ::= linear")),
    test_scores={"roc_auc": 0.75},
    sketch=np.array([1.0, -2.5, 3.0]),
    test_sketch=np.array([0.5]),
)
FAILED = Result(parse_pipeline("forest"), "failed", reason="MemoryError: größer")

WRITER_SCRIPT = """
import itertools, sys
from pipeseer.provenance.records import Profile, Result
from pipeseer.provenance.store import Store, StoreError
from pipeseer.space.syntax import parse_pipeline

def add(number):
    store.add(table, Result(parse_pipeline(f"linear(n={number})"), "ok", loss=number), {})

print("ready", flush=True)
sys.stdin.readline()
store = Store(sys.argv[1])
table = store.add_table(Profile("binary", {}))
"""


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "runs.db") as store:
        yield store


@pytest.fixture
def table(store):
    table = store.add_table(PROFILE, "churn", "telecom")
    store.add(table, COMPLETE, VERSIONS)
    store.add(table, FAILED, VERSIONS)
    return table


@pytest.fixture
def start_writers(tmp_path):
    """Start processes that open one new store simultaneously, and then run `code`."""
    with ExitStack() as stack:

        def start(code, count=1):
            command = [sys.executable, "-c", WRITER_SCRIPT + code, tmp_path / "shared.db"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            processes = [
                stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(count)
            ]
            for process in processes:
                stack.callback(process.kill)
                assert process.stdout.readline() == "ready\n"
            for process in processes:
                process.stdin.close()
            return processes

        yield start


def read_losses(path):
    with Store(path) as store:
        return store.runs()["loss"].tolist()


def test_results_round_trip(store, table):
    store.close()
    assert os.listdir(store.path.parent) == ["runs.db"]
    with Store(store.path) as reopened:
        full, failed = reopened.results(table)
        assert reopened.profile(table) == PROFILE
    assert (full, failed) == (COMPLETE, FAILED)
    assert (full.sketch.tolist(), full.test_sketch.tolist()) == ([1, -2.5, 3], [0.5])
    assert failed.sketch is None


def test_tables_and_runs_are_frames(store, table):
    assert store.add_table(PROFILE, "churn", "telecom") == table
    other = store.add_table(PROFILE)
    tables, runs = store.tables(), store.runs()
    assert tables.loc[table].tolist() == ["churn", "telecom", "binary", 2, 2, 500]
    assert tables["runs"].to_dict() == {table: 2, other: 0}
    assert runs["status"].tolist() == ["ok", "failed"]
    assert runs.loc[0, ["score_roc_auc", "test_score_roc_auc", "stages"]].tolist() == [
        0.875,
        0.75,
        40,
    ]
    assert runs.loc[0, "versions"] == {"dates": 1, "linear": 2, "numbers": 1}
    assert store.runs(other)["pipeline"].tolist() == []


def test_version_change_invalidates_only_affected_runs(store, table, monkeypatch):
    assert store.results(table, VERSIONS) == [COMPLETE, FAILED]
    assert store.results(table, VERSIONS | {"linear": 3}) == [FAILED]
    monkeypatch.setattr(rows, "PROTOCOL_VERSION", rows.PROTOCOL_VERSION + 1)
    assert store.results(table, VERSIONS) == []


def test_unknown_table_id_is_rejected(store, table):
    with pytest.raises(StoreError, match="no table with the id 'nope'"):
        store.add("nope", COMPLETE, VERSIONS)
    store.add(table, COMPLETE, VERSIONS)
    assert len(store.runs()) == 3


def test_merge_deduplicates_by_run_id(store, table, tmp_path):
    with Store(tmp_path / "other.db") as other:
        other.add(other.add_table(PROFILE, "churn", "telecom"), COMPLETE, VERSIONS)
        assert [other.merge(store.path), store.merge(other), store.merge(store)] == [2, 1, 0]
    assert store.results(table) == [COMPLETE, FAILED, COMPLETE]
    with pytest.raises(StoreError, match="there is no store at"):
        store.merge(tmp_path / "typo.db")


def test_pickled_store_connects_lazily(store, table):
    pickled = pickle.dumps(store)
    with pickle.loads(pickled) as copy:
        assert copy.results(table) == [COMPLETE, FAILED]
    store.close()
    store.path.unlink()
    assert pickle.loads(pickled).path == store.path
    assert not store.path.exists()


def test_other_files_are_rejected_and_unchanged(store, tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    with closing(sqlite3.connect(tmp_path / "unrelated.db")) as connection:
        connection.execute("CREATE TABLE runs (distance)")
    store.close()
    with closing(sqlite3.connect(store.path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    for name, message in [
        ("table.csv", "not a pipeseer store"),
        ("unrelated.db", "another program's"),
        ("runs.db", "schema version 99"),
    ]:
        before = (tmp_path / name).read_bytes()
        with pytest.raises(StoreError, match=message):
            Store(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(StoreError, match="its directory does not exist"):
        Store(tmp_path / "absent" / "runs.db")


def test_store_in_a_read_only_directory_is_readable(store, table, monkeypatch):
    store.close()
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert store.results(table) == [COMPLETE, FAILED]
    assert os.listdir(store.path.parent) == ["runs.db"]
    with pytest.raises(StoreError, match="readonly"):
        store.add_table(PROFILE)


def test_read_only_reader_sees_later_writes(store, table, monkeypatch):
    store.close()
    for loss in range(3):
        with Store(store.path) as writer:
            for _ in range(200):  # Enough to add and rearrange pages.
                writer.add(table, replace(COMPLETE, loss=loss), VERSIONS)
        with monkeypatch.context() as patch:
            patch.setattr(os, "access", lambda path, mode: False)
            assert len(store.rows().runs) == 2 + 200 * (loss + 1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.parametrize("reopen", ["", "store = Store(sys.argv[1])"], ids=["inherited", "new"])
def test_forked_child_keeps_its_runs_after_the_parent_closes(start_writers, tmp_path, reopen):
    (process,) = start_writers(f"""
import os
child_ready, parent_closed = os.pipe(), os.pipe()
if pid := os.fork():
    os.read(child_ready[0], 1)
    add(0)
    store.close()
    os.write(parent_closed[1], b"1")
    os.waitpid(pid, 0)
    sys.exit()
try:
    {reopen}
    add(1)
    os.write(child_ready[1], b"1")
    os.read(parent_closed[0], 1)
    for number in range(2, 10): add(number)
finally:
    os.write(child_ready[1], b"1")
    os._exit(0)
""")
    assert process.wait() == 0
    assert sorted(read_losses(tmp_path / "shared.db")) == list(range(10))


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE runs SET scores = '{'",
        "UPDATE runs SET derivation = '[1]'",
        "UPDATE runs SET versions = 'x'",
        "UPDATE runs SET status = 'oj'",
        "UPDATE runs SET sketch = x'00'",
        "UPDATE runs SET reason = CAST(x'ff' AS TEXT)",
        "UPDATE pipelines SET pipeline = pipeline || '('",
        "DELETE FROM pipelines",
        "UPDATE tables SET statistics = replace(statistics, '500', '700')",
        "UPDATE attachments SET content = x'01'",
    ],
)
def test_damaged_value_raises_store_error_and_is_not_merged(store, table, statement, tmp_path):
    store.attach("weights", b"\0")
    with closing(sqlite3.connect(store.path)) as connection, connection:
        connection.execute(statement)
    with pytest.raises(StoreError, match=r"runs\.db"):
        store.results(table, VERSIONS), store.attachment("weights")
    with Store(tmp_path / "other.db") as other:
        with pytest.raises(StoreError, match=r"runs\.db"):
            other.merge(store)
        assert other.tables().empty


def test_random_corruption_raises_only_store_error(store, table, tmp_path):
    store.attach("weights", b"weights")
    store.close()
    content, rng = np.fromfile(store.path, np.uint8), np.random.default_rng(0)
    error_count = 0
    for index in range(150):
        damaged = content.copy()
        damaged[rng.choice(np.flatnonzero(content), 2)] = rng.integers(256, size=2)
        damaged[: None if index % 10 else rng.integers(1, len(content))].tofile(
            path := tmp_path / f"{index}.db"
        )
        for read in (Store.tables, Store.runs, Store.rows, lambda s: s.results(table, VERSIONS)):
            try:
                with Store(path, create=False) as damaged_store:
                    read(damaged_store)
            except StoreError:
                error_count += 1
    assert error_count > 200


def test_threads_write_concurrently(store, table):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: store.add(table, replace(COMPLETE, loss=n), VERSIONS), range(100)))
    assert sorted(result.loss for result in store.results(table)[2:]) == list(range(100))


def test_processes_create_and_write_concurrently(start_writers, tmp_path):
    processes = start_writers("for number in range(100): add(number)", count=3)
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert sorted(read_losses(tmp_path / "shared.db")) == sorted([*range(100)] * 3)


def test_killed_process_loses_no_acknowledged_run(start_writers, tmp_path):
    (process,) = start_writers(
        "for number in itertools.count(): add(number); print(number, flush=True)"
    )
    for _ in range(300):
        process.stdout.readline()
    process.kill()
    finished = 300 + len(process.stdout.readlines())
    assert read_losses(tmp_path / "shared.db")[:finished] == list(range(finished))


@pytest.mark.skipif(sys.platform == "win32", reason="fills the disk by a limit on file size")
def test_full_disk_preserves_runs_and_the_existing_export(start_writers, tmp_path):
    (process,) = start_writers("""
import resource
store.export_parquet(sys.argv[1] + ".parquet")
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
try:
    for number in range(1000): add(number)
except StoreError as error:
    print(number, error)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
try:
    store.export_parquet(sys.argv[1] + ".parquet")
except StoreError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
store.close()
""")
    add_error, export_error = process.stdout.readlines()
    assert process.wait() == 0
    assert "cannot write to the store" in add_error
    assert "File too large" in export_error
    assert sorted(os.listdir(tmp_path)) == ["shared.db", "shared.db.parquet"]
    assert read_losses(tmp_path / "shared.db") == list(range(int(add_error.split()[0]) + 1))
    assert len(pd.read_parquet(tmp_path / "shared.db.parquet")) == 1


def test_export_round_trips(store, table, tmp_path):
    store.add_table(Profile("regression", {}))
    assert store.export_parquet(tmp_path / "runs.parquet") == 2
    with Store(tmp_path / "other.db") as other:
        assert [other.import_parquet(tmp_path / "runs.parquet") for _ in range(2)] == [2, 0]
        assert other.results(table, VERSIONS) == [COMPLETE, FAILED]
        pd.testing.assert_frame_equal(other.tables(), store.tables())
        pd.testing.assert_frame_equal(other.runs(), store.runs())
        assert store.merge(other) == 0


def test_export_preserves_small_distances_between_large_sketches(store, tmp_path):
    random = np.random.default_rng(0)
    sketches = 1000 * random.normal(size=128) + random.normal(size=(10, 128))
    table = store.add_table(PROFILE)
    for loss, sketch in [(99, np.zeros(128)), *enumerate(sketches), (50, np.full(128, np.inf))]:
        store.add(table, replace(COMPLETE, loss=loss, sketch=sketch), VERSIONS)
    store.export_parquet(tmp_path / "runs.parquet")
    with Store(tmp_path / "other.db") as other:
        other.import_parquet(tmp_path / "runs.parquet")
        restored = np.stack(other.runs()["sketch"])
    before, after = (((s[1:] - s[:-1]) ** 2).sum(axis=1) for s in (sketches, restored[1:-1]))
    assert after == pytest.approx(before, rel=0.005)
    assert np.isnan(restored[-1]).all()


def test_damaged_or_unrelated_parquet_file_is_rejected(store, table, tmp_path):
    path = tmp_path / "runs.parquet"
    store.export_parquet(path)
    content = path.read_bytes()
    for damaged in (content[:-20], content.replace(table.encode(), b"0" * len(table), 1)):
        path.write_bytes(damaged)
        with pytest.raises(StoreError, match="cannot read"):
            store.import_parquet(path)
    pd.DataFrame({"a": [1]}).to_parquet(path)
    with pytest.raises(StoreError, match="not a file that `pipeseer store export` wrote"):
        store.import_parquet(path)
    with pytest.raises(StoreError, match="path must end in"):
        store.export_parquet(store.path)


def test_d3m_runs_are_imported_once_and_are_never_current(store, tmp_path):
    forest = ["1f-2", "d3m.primitives.classification.random_forest.SKlearn"]
    pd.DataFrame(
        [
            ("38_sick", "classification binary tabular", forest, "F1", 0.5),
            ("38_sick", "classification binary tabular", forest, "F1", 0.5),
            ("38_sick_MIN_METADATA", "regression univariate", forest, "MEAN_SQUARED_ERROR", 0.25),
            ("amazon", "communityDetection graph", forest, "NORMALIZED_MUTUAL_INFORMATION", 1.0),
        ],
        columns=["dataset", "task_keywords", "primitives", "metric", "score"],
    ).to_parquet(tmp_path / "runs.parquet")
    features = pd.DataFrame({"dataset": ["38_sick"], "NumberOfInstances": [3772.0]})
    features.to_parquet(tmp_path / "metafeatures.parquet")

    assert [store.import_d3m(tmp_path), store.import_d3m(tmp_path)] == [(3, 1), (0, 1)]
    tables = store.tables()
    assert tables["family"].tolist() == ["d3m/38_sick"] * 2
    assert tables["task"].tolist() == ["binary", "regression"]
    assert tables["rows"].iloc[0] == 3772
    result = store.results(tables.index[0])[0]
    assert str(result.pipeline) == "d3m.1f_2 d3m.classification.random_forest.SKlearn"
    assert result.scores == {"d3m_f1": 0.5}
    assert store.runs(versions=VERSIONS).empty

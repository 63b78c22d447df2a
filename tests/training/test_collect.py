import shutil
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest
from click.testing import CliRunner
from sklearn.metrics import log_loss, roc_auc_score

from pipeseer.cli import main
from pipeseer.execution.dask import CONNECTION_LOST, ClusterWarning
from pipeseer.execution.local import LocalExecutor
from pipeseer.provenance.records import StopReason
from pipeseer.provenance.store import Store
from pipeseer.search.slicing.gram import compute_gram_errors
from pipeseer.space.registry import PRIMITIVE_VERSIONS
from pipeseer.space.syntax import parse_pipeline
from pipeseer.training import collection_handler
from pipeseer.training.benchmark_task import BenchmarkTask
from pipeseer.training.collect import CollectionConfig, collect_runs
from pipeseer.training.collection_handler import CollectionHandler, create_collection_executor
from pipeseer.training.manifest import read_manifest, select_entries
from pipeseer.training.replay import Replay

LINES = [
    "[numbers standardize impute, categories one_hot] linear",
    "[numbers, categories one_hot] lightgbm(learning_rate=0.3, leaves=4)",
    "sk_imputer sk_k_neighbors(n_neighbors=999)",
]
POOL = [parse_pipeline(line) for line in LINES]
LOOPBACK_OPTIONS = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},  # The default is port 8787.
}
SLOW_PIPELINE = "sk_imputer sk_gradient_boosting(n_estimators=1000000)"


@pytest.fixture(scope="module")
def executor():
    with closing(create_collection_executor(1)) as executor:
        yield executor


@pytest.fixture(scope="module")
def collect(dataset_directory, executor):
    def collect(path, names=(), **options):
        entries = select_entries(read_manifest(dataset_directory), "train", names, ())
        with Store(path) as store:
            return list(
                collect_runs(entries, store, CollectionConfig(**{"pool": POOL} | options), executor)
            )

    return collect


@pytest.fixture(scope="module")
def collected(collect, tmp_path_factory):
    directory = tmp_path_factory.mktemp("collected")
    collect(directory / "runs.db", prediction_directory=directory)
    return directory


@pytest.fixture
def copied(collected, tmp_path):
    return shutil.copytree(collected, tmp_path / "copy")


def create_collect_command(directory):
    return [sys.executable, "-m", "pipeseer", "collect", directory, "runs.db", "--jobs", "1"]


def load_runs(path):
    with Store(path) as store:
        return store.runs()


def test_every_pipeline_is_recorded_on_every_dataset_of_the_role(collected):
    with Store(collected / "runs.db") as store:
        tables = store.tables()
        assert dict(zip(tables["name"], tables["family"], strict=True)) == {
            "two": "steps",
            "three": "steps",
            "amount": "amount",
        }
        assert (tables[["rows", "folds", "test_rows"]] == [120, 5, 60]).all(axis=None)
        for table_id in tables.index:
            linear, trees, failed = store.results(table_id)
            assert linear.loss < 0.6 * tables["constant_loss"][table_id]
            assert linear.loss == pytest.approx(np.mean(linear.fold_losses))
            assert 0 < sum(trees.fold_seconds) <= trees.seconds
            assert trees.stages > 0
            assert trees.derivation[0].production.startswith("<pipeline>")
            assert (failed.status, failed.sketch) == ("failed", None)
            assert "n_neighbors" in failed.reason
    assert b"Secretville" not in (collected / "runs.db").read_bytes()


def test_scores_and_sketches_match_the_saved_predictions(collected):
    with np.load(collected / "two-120.npz") as saved, Store(collected / "runs.db") as store:
        replay = Replay.of(store, str(saved["table_id"]))
        y, test = saved["y_test"], saved["test"]
        for index, result in enumerate(replay.results[:2]):
            assert saved["pipelines"][index] == str(result.pipeline)
            assert result.loss == pytest.approx(log_loss(saved["y_valid"], saved["valid"][index]))
            auc = roc_auc_score(y, test[index, :, 1])
            assert result.test_scores["roc_auc"] == pytest.approx(auc)
            assert auc > 0.85
    brier = np.mean((0.3 * test[0, :, 1] + 0.7 * test[1, :, 1] - y) ** 2)
    assert compute_gram_errors(np, replay.test_gram, np.array([0.3, 0.7, 0])) == pytest.approx(
        brier, rel=1e-4
    )


def test_only_missing_or_outdated_runs_are_repeated(collect, copied, monkeypatch):
    summaries = collect(copied / "runs.db", prediction_directory=copied)
    assert [(summary.existing_count, summary.status_counts.total()) for summary in summaries] == [
        (3, 0)
    ] * 3
    monkeypatch.setitem(PRIMITIVE_VERSIONS, "linear", PRIMITIVE_VERSIONS["linear"] + 1)
    (summary,) = collect(
        copied / "runs.db", ["two"], sample_count=1, cpu_limit=0.05, prediction_directory=copied
    )
    assert (summary.existing_count, summary.status_counts.total()) == (2, 2)
    assert len(load_runs(copied / "runs.db")) == 11


def test_deleted_predictions_are_recomputed_without_duplicate_runs(collect, copied, collected):
    (copied / "three-120.npz").unlink()
    collect(copied / "runs.db", prediction_directory=copied)
    with np.load(copied / "three-120.npz") as new, np.load(collected / "three-120.npz") as old:
        np.testing.assert_allclose(new["test"], old["test"], atol=1e-6)
    assert len(load_runs(copied / "runs.db")) == 9


def test_row_limits_above_the_dataset_size_run_once(collect, tmp_path):
    summaries = collect(tmp_path / "runs.db", ["amount"], pool=POOL[:1], row_limits=[40, 500, 5000])
    assert [summary.row_count for summary in summaries] == [40, 120]
    with Store(tmp_path / "runs.db") as store:
        assert list(store.tables()["rows"]) == [40, 120]


def test_cpu_limit_truncates_iterative_learners_and_terminates_others(
    collect, tmp_path, monkeypatch
):
    monkeypatch.setattr(collection_handler, "GRACE_CPU_SECONDS", 0.4)
    lines = ["numbers lightgbm(learning_rate=0.0005)", "sk_imputer sk_ridge", SLOW_PIPELINE]
    pool = [parse_pipeline(line) for line in lines]
    collect(tmp_path / "runs.db", ["amount"], pool=pool[::-1], cpu_limit=0.15)
    terminated, following, iterative = load_runs(tmp_path / "runs.db").itertuples()
    assert (terminated.status, following.status, iterative.status) == ("timeout", "ok", "ok")
    assert terminated.seconds > 0.15
    assert iterative.reason == StopReason.TRUNCATED
    assert iterative.test_score_rmse > 0
    (repeated,) = collect(tmp_path / "runs.db", ["amount"], pool=pool, cpu_limit=0.15)
    assert repeated.existing_count == 3


def test_timeout_is_retried_with_a_higher_cpu_limit(collect, tmp_path):
    for cpu_limit in (1e-9, 20):
        collect(tmp_path / "runs.db", ["two"], pool=POOL[:1], cpu_limit=cpu_limit)
    assert list(load_runs(tmp_path / "runs.db")["status"]) == ["timeout", "ok"]


def test_unusable_dataset_does_not_stop_the_others(dataset_directory, executor, tmp_path):
    two = read_manifest(dataset_directory)[0]
    missing = replace(two, name="missing", path=dataset_directory / "missing.parquet")
    entries = [missing, replace(two, name="whole", train_rows=180), two]
    with Store(tmp_path / "runs.db") as store:
        summaries = {
            s.name: s for s in collect_runs(entries, store, CollectionConfig(POOL[:1]), executor)
        }
    assert "missing.parquet" in summaries["missing"].error_message
    assert "train_rows=180 leaves no test rows" in summaries["whole"].error_message
    assert summaries["two"].status_counts == {"ok": 1}


def test_test_rows_with_unseen_classes_are_dropped(dataset_directory, tmp_path):
    table = pd.read_parquet(dataset_directory / "two.parquet")
    table.loc[170:174, "target"], table.loc[175:, "target"] = "maybe", None
    table.to_parquet(tmp_path / "odd.parquet")
    task = BenchmarkTask.from_manifest_entry(
        replace(read_manifest(dataset_directory)[0], path=tmp_path / "odd.parquet"), 5000
    )
    assert list(task.y_test) == list(table["target"][120:170] == "yes")
    assert len(task.test_blocks["numbers"]) == 50


def test_killed_collection_is_resumed(collect, dataset_directory, tmp_path):
    (tmp_path / "pool.txt").write_text("\n".join(LINES))
    command = create_collect_command(dataset_directory)
    command += ["--pool", "pool.txt", "--keep-predictions", "."]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"1/3")
        process.kill()
    summaries = collect(tmp_path / "runs.db", prediction_directory=tmp_path)
    assert summaries[0].existing_count == 3
    runs = load_runs(tmp_path / "runs.db")
    assert len(runs) == len(runs.drop_duplicates(["table_id", "pipeline"])) == 9
    for name in ("two", "three", "amount"):
        with np.load(tmp_path / f"{name}-120.npz") as saved:
            assert len(saved["test"]) == 2


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.skipif(sys.platform != "linux", reason="requires PR_SET_PDEATHSIG")
def test_worker_exits_when_the_collection_is_killed(dataset_directory, tmp_path):
    (tmp_path / "pool.txt").write_text(f"sk_imputer sk_ridge\n{SLOW_PIPELINE}")
    Store(tmp_path / "runs.db").close()
    command = create_collect_command(dataset_directory)
    command += ["--pool", "pool.txt", "--tables", "amount"]
    with psutil.Popen(command, cwd=tmp_path) as process:
        assert wait_until(lambda: len(load_runs(tmp_path / "runs.db")))
        (worker,) = process.children()
        process.kill()
    try:
        assert wait_until(lambda: has_exited(worker))
    finally:
        with suppress(psutil.NoSuchProcess):
            worker.kill()


def test_memory_limit_below_the_imports_fails_the_dataset_and_stores_nothing(
    dataset_directory, tmp_path
):
    entries, config = read_manifest(dataset_directory)[:1], CollectionConfig(POOL)
    with (
        closing(LocalExecutor(CollectionHandler(), 1, 1e6)) as executor,
        Store(tmp_path / "runs.db") as store,
    ):
        (summary,) = collect_runs(entries, store, config, executor)
        assert store.runs().empty
    assert summary.error_message.endswith("exceeded the memory limit of 1 MB")


def test_lost_scheduler_is_not_recorded_as_a_pipeline_result(dataset_directory, tmp_path):
    distributed = pytest.importorskip("distributed")
    entries = read_manifest(dataset_directory)[:2]
    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK_OPTIONS) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
        Store(tmp_path / "runs.db") as store,
    ):
        executor = create_collection_executor(None, client)
        client.close()
        assert wait_until(executor._stop_event.is_set)
        summaries = list(collect_runs(entries, store, CollectionConfig(POOL), executor))
        with pytest.warns(ClusterWarning, match=CONNECTION_LOST):
            executor.close()
        assert store.runs().empty
    assert [summary.error_message for summary in summaries] == [CONNECTION_LOST] * 2


def test_dask_cluster_records_the_same_scores(dataset_directory, collected, tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "pool.txt").write_text("\n".join(LINES))
    arguments = [
        "collect",
        dataset_directory,
        tmp_path / "runs.db",
        "--pool",
        tmp_path / "pool.txt",
    ]
    options = LOOPBACK_OPTIONS | {"local_directory": tmp_path}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        arguments += ["--tables", "two", "--scheduler", cluster.scheduler_address]
        result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    assert result.stdout.startswith("1/1 two, 120 rows: 2 ok, 1 failed in ")
    remote, local = load_runs(tmp_path / "runs.db"), load_runs(collected / "runs.db")
    local = local[local["table_id"] == remote["table_id"][0]]
    np.testing.assert_allclose(remote["test_score_log_loss"], local["test_score_log_loss"], 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Give --pool, --sample, --tpot or several"),
        (["--pool", "cor"], "pool must be a file or one of core"),
        (["--pool", "core", "--rows", "5,000"], "'5' is not a size"),
        (["--pool", "core", "--tables", "two,held"], "'held' has the role 'dev'"),
    ],
)
def test_invalid_options_write_nothing(dataset_directory, tmp_path, options, message):
    result = CliRunner().invoke(
        main, ["collect", str(dataset_directory), str(tmp_path / "runs.db"), *options]
    )
    assert result.exit_code != 0
    assert message in result.stderr
    assert not list(tmp_path.iterdir())

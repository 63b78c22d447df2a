import shutil
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from pipeseer.cli import main
from pipeseer.prediction.ml4ml import p3m
from pipeseer.prediction.ml4ml.configuration import CONFIGURATION_PREFIX, Configuration, DDNet
from pipeseer.prediction.ml4ml.notes import METADATA_PREFIX, DatasetMetadata
from pipeseer.provenance.records import Profile, Result
from pipeseer.provenance.store import Store
from pipeseer.space.syntax import parse_pipeline
from pipeseer.training.benchmark_task import BenchmarkTask
from pipeseer.training.manifest import read_manifest
from pipeseer.training.ml4ml_selection import RunSelection, load_collected_task
from pipeseer.training.ml4ml_tuning import ConfigurationSearch

GOOD, POOR = parse_pipeline("sk_imputer sk_ridge"), parse_pipeline("sk_imputer sk_ada_boost")
PROFILE = Profile("binary", {"numbers": 1, "rows": 9, "classes": 2})


def add_runs(store, table, best_score):
    for pipeline, score in {GOOD: best_score, POOR: best_score - 0.1}.items():
        store.add(table, Result(pipeline, "ok", scores={"accuracy": score, "f1": score}), {})


def create_store(path, families):
    store = Store(path)
    for index, family in enumerate(families):
        table, score = store.add_table(PROFILE, f"t{index}", family), 0.7 + index / 30
        store.attach(
            METADATA_PREFIX + table,
            DatasetMetadata({str(DDNet()): score}, {"rows": index % 2}).to_bytes(),
        )
        add_runs(store, table, score)
    return store


@pytest.fixture
def p3m_calls(monkeypatch):
    """The training datasets of each P3M that is constructed."""
    calls, original = [], p3m.P3M
    monkeypatch.setattr(p3m, "P3M", lambda *args: calls.append(args[0]) or original(*args))
    return calls


def test_configuration_with_lowest_error_is_saved(tmp_path):
    store = create_store(tmp_path / "runs.db", "abcd")
    search = ConfigurationSearch(store, RunSelection.from_store(store), steps=12)
    best, error = search.save_best()
    table = search.tabulate_errors()
    assert table.columns.tolist() == [0.05, 0.1]
    assert len(table) == 4
    assert error == table.min(axis=None) < table.max(axis=None)
    assert error == table.loc[("3x256 relu", best.data_encoding, best.pipeline_encoding)].min()
    assert (best.metric, best.data_encoding) == ("accuracy", "difficulty")
    assert Configuration.from_bytes(store.attachment(CONFIGURATION_PREFIX + "accuracy")) == best


def test_folds_do_not_share_families(tmp_path):
    store = create_store(tmp_path / "runs.db", "aabbcdefg")
    folds = ConfigurationSearch(store, RunSelection.from_store(store)).folds
    assert len(folds) == 5
    assert sorted(t.name for _, validation in folds for t in validation) == [
        f"t{n}" for n in range(9)
    ]
    for training, validation in folds:
        assert len(training) + len(validation) == 9
        assert not {t.family for t in training} & {t.family for t in validation}


def test_search_resumes_unless_runs_changed(tmp_path, p3m_calls):
    def evaluate_first_two():
        p3m_calls.clear()
        return list(
            islice(
                ConfigurationSearch(
                    store, RunSelection.from_store(store), steps=2
                ).evaluate_candidates(),
                2,
            )
        )

    store = create_store(tmp_path / "runs.db", "abc")
    first = evaluate_first_two()
    assert p3m_calls
    assert evaluate_first_two() == first
    assert not p3m_calls
    add_runs(store, store.tables().index[0], 0.2)
    assert evaluate_first_two()[0][1] > first[0][1]


def test_unconfigurable_store_raises_with_the_cause(tmp_path):
    store = create_store(tmp_path / "runs.db", "aab")
    add_runs(store, store.add_table(PROFILE, "bare"), 0.5)
    with pytest.raises(ValueError, match=r"at least 3 families.* has 2\. .* 1 .*--tables"):
        ConfigurationSearch(store, RunSelection.from_store(store))
    with pytest.raises(ValueError, match="with the metric 'r2', only accuracy, f1"):
        RunSelection.from_store(store, "r2")
    with pytest.raises(ValueError, match="no finished run of the pool"):
        RunSelection.from_store(store, pool=[parse_pipeline("sk_imputer sk_mlp")])


def test_pool_excludes_other_runs(tmp_path):
    store = create_store(tmp_path / "runs.db", "abc")
    search = ConfigurationSearch(store, RunSelection.from_store(store, pool=[GOOD]))
    assert [table.pipelines for table in search.datasets] == [(GOOD,)] * 3


def test_dataset_with_few_pool_runs_is_excluded(tmp_path):
    store = create_store(tmp_path / "runs.db", "abc")
    for table in store.tables().index:
        add_runs(store, table, 0.7)
    sparse_id = store.add_table(PROFILE, "sparse_id")
    store.attach(
        METADATA_PREFIX + sparse_id, DatasetMetadata({str(DDNet()): 0.7}, {"rows": 1}).to_bytes()
    )
    store.add(sparse_id, Result(GOOD, "ok", scores={"accuracy": 0.7}), {})
    selection = RunSelection.from_store(store, pool=[GOOD, POOR])
    assert sorted(selection.tables["name"]) == ["t0", "t1", "t2"]
    assert len(ConfigurationSearch(store, selection).datasets) == 3
    assert len(ConfigurationSearch(store, RunSelection.from_store(store)).datasets) == 4


def test_collected_sample_is_reloaded_despite_missing_targets(dataset_directory, tmp_path):
    copy = shutil.copytree(dataset_directory, tmp_path / "tables")
    frame = pd.read_parquet(copy / "amount.parquet")
    frame.assign(target=frame["target"].mask(frame.index % 7 == 0)).to_parquet(
        copy / "amount.parquet"
    )
    entries = {entry.name: entry for entry in read_manifest(copy)}
    task = BenchmarkTask.from_manifest_entry(entries["amount"], 80)
    assert len(task.context.y) < 80
    reloaded = load_collected_task(entries["amount"], task.profile)
    assert np.array_equal(reloaded.context.y, task.context.y)
    with pytest.raises(ValueError, match="does not match the recorded runs: it has 2 classes"):
        load_collected_task(entries["two"], task.profile)


def test_configure_command_attaches_metadata_and_searches_ddnets(dataset_directory, tmp_path):
    with Store(tmp_path / "runs.db") as store:
        for entry, rows, family in zip(
            read_manifest(dataset_directory)[:2] * 2, (60, 70, 80), "abc", strict=False
        ):
            add_runs(
                store,
                store.add_table(
                    BenchmarkTask.from_manifest_entry(entry, rows).profile, entry.name, family
                ),
                0.8,
            )
    options = f"--tables {dataset_directory} --layers 1 --width 32 --activation relu,tanh --steps 1"
    result = CliRunner().invoke(main, f"configure {store.path} {options}")
    assert result.exit_code == 0, result.output
    assert result.output.count("difficulty number 0.") + result.output.count("number 1.") == 3
    assert "1x32 tanh" in result.output
    saved = Configuration.from_bytes(store.attachment(CONFIGURATION_PREFIX + "accuracy"))
    assert f"threshold {saved.threshold:g}, DDNet {saved.ddnet}; error" in result.output
    failed_result = CliRunner().invoke(main, f"configure {store.path} --activation step")
    assert "activation is 'step', but must be one of relu" in failed_result.output

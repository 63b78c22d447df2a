from itertools import islice

import pytest
from click.testing import CliRunner
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge

from pipeseer.cli import main
from pipeseer.provenance.store import Store
from pipeseer.space.describing import describe
from pipeseer.space.syntax import parse_pipeline
from pipeseer.training.benchmark_task import BenchmarkTask
from pipeseer.training.external import ExternalBenchmarkTask
from pipeseer.training.manifest import read_manifest, select_entries

pytestmark = pytest.mark.filterwarnings("ignore")


class NonTerminatingLearner(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        while True:
            sum(range(1000))


@pytest.fixture(scope="module")
def task(dataset_directory):
    [entry] = select_entries(read_manifest(dataset_directory), "train", ["amount"], ())
    return BenchmarkTask.from_manifest_entry(entry, 120)


def test_external_estimator_scores_like_its_equivalent_primitive(task):
    external_task = ExternalBenchmarkTask.from_task(
        task, lambda *shape: iter([Ridge(alpha=30)]), 1, 0
    )
    [pipeline] = external_task.estimators
    actual, expected = (t.evaluate_pipeline(pipeline, 5).result for t in (external_task, task))
    assert (str(actual.pipeline), actual.status) == ("sk_ridge(alpha=30)", "ok")
    assert actual.fold_losses == pytest.approx(expected.fold_losses)


def test_cpu_limit_interrupts_an_estimator_within_a_fold(task):
    external_task = ExternalBenchmarkTask.from_task(
        task, lambda *shape: iter([NonTerminatingLearner()]), 1, 0
    )
    result = external_task.evaluate_pipeline(*external_task.estimators, 0.1).result
    assert (result.status, result.fold_losses) == ("timeout", ())
    assert result.seconds >= 0.1


def test_tpot_samples_are_deterministic_and_parseable():
    pytest.importorskip("tpot")
    from pipeseer.integrations.tpot.sampling import sample_tpot_pipelines

    first, repeated = (
        [describe(e) for e in islice(sample_tpot_pipelines(3, 200, 6, 1), n)] for n in (60, 10)
    )
    assert first[:10] == repeated
    assert [parse_pipeline(str(pipeline)) for pipeline in first] == first
    names = {step.name for pipeline in first for step in pipeline.steps()}
    assert {"lightgbm_lgbm", "sk_standard_scaler"} <= names
    assert not [name for name in names if "passthrough" in name or "pipeline" in name]


def test_collect_records_tpot_pipelines_once(dataset_directory, tmp_path):
    pytest.importorskip("tpot")
    arguments = ["collect", str(dataset_directory), str(tmp_path / "runs.db"), "--tables", "two"]
    arguments += ["--tpot", "4", "--cap", "0.3", "--jobs", "1"]
    assert CliRunner().invoke(main, arguments).stdout.endswith(": 4 new runs\n")
    assert "4 recorded before" in CliRunner().invoke(main, arguments).stdout
    with Store(tmp_path / "runs.db") as store:
        assert store.runs()["test_score_roc_auc"].max() > 0.8

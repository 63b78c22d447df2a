"""Warm starts, checkpoints and the limit on latency."""

import copy
import json
import subprocess
import sys
import time

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.model_selection import KFold
from sklearn.preprocessing import FunctionTransformer

import pipeseer
from pipeseer.cli import main
from pipeseer.engine import callbacks, candidate_pool
from pipeseer.search.plan import ResourcePlan

FOUR_LEARNER_GRAMMAR = (
    "numbers standardize impute <l>\n<l> ::= linear | lightgbm | kernel_ridge | forest"
)


def get_trained_pipelines(model):
    return [e.result.pipeline for e in model.record_.entries if e.result.status != "skipped"]


@pytest.mark.parametrize("search", ["portfolio", "mcts", "random"])
def test_warm_start_repeats_no_evaluation(search, create_table, fit_model, tmp_path):
    X, y = create_table()
    model = fit_model(
        X, y, FOUR_LEARNER_GRAMMAR, max_evaluations=2, search=search, cv=KFold(2, shuffle=True)
    )
    first, best = model.record_.entries, model.leaderboard_["score"].min()
    model.save(tmp_path / "model.seer")
    loaded = pipeseer.load(tmp_path / "model.seer")
    for estimator in (model, loaded):
        estimator.set_params(warm_start=True, max_evaluations=5).fit(X, y)
        assert estimator.record_.entries[:2] == first
        assert (
            len(get_trained_pipelines(estimator)) == len(set(get_trained_pipelines(estimator))) == 4
        )
        assert estimator.leaderboard_["score"].min() <= best
    np.testing.assert_allclose(loaded.predict(X), model.predict(X), 1e-6)


def test_warm_start_evaluates_new_pipelines(ensemble_fit):
    original, X, y = ensemble_fit
    model = copy.copy(original).set_params(warm_start=True, max_evaluations=2).fit(X, y)
    assert get_trained_pipelines(model)[:5] == get_trained_pipelines(original)
    assert len(set(get_trained_pipelines(model))) == 7
    assert model.record_.seconds > original.record_.seconds
    assert len(original.record_.entries) == 5


def test_warm_start_promotes_subsampled_pipelines_without_repeats(create_table, fit_model):
    def get_runs():
        return [(e.result.pipeline, e.result.rows) for e in model.record_.entries]

    X, y = create_table()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ResourcePlan, "get_first_rung_rows", lambda self: 40)
        model = fit_model(X, y, max_evaluations=2).set_params(warm_start=True, max_evaluations=1)
        first = get_runs()[0][0]
        model.fit(X, y)
    assert [rows for _, rows in set(get_runs())] == [40, 40, 40]
    model.fit(X, y)
    assert get_runs()[-1] == (first, None)


def test_warm_start_after_refit(create_table, fit_model):
    model = fit_model(*create_table(), FOUR_LEARNER_GRAMMAR)
    X, y = create_table(seed=1)
    model.refit(X, y).set_params(warm_start=True).fit(X, y)
    assert len(set(get_trained_pipelines(model))) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda X, y: (X[:200], y[:200]),
        lambda X, y: (X.assign(a=-X["a"]), y),
        lambda X, y: (X, y, np.arange(1, 301)),
        lambda X, y: (X.assign(note=X["note"] + " and more"), y),
    ],
)
def test_warm_start_rejects_different_data(ensemble_fit, change):
    original, X, y = ensemble_fit
    model = copy.copy(original).set_params(warm_start=True)
    with pytest.raises(ValueError, match="needs the same rows"):
        model.fit(*change(X, y))
    assert model.blend_ is original.blend_


def test_cli_resumes_after_kill(create_table, tmp_path):
    X, y = create_table()
    X.assign(price=y).to_csv(tmp_path / "train.csv", index=False)
    output, partial = tmp_path / "model.seer", tmp_path / "model.seer.partial"
    arguments = ["fit", str(tmp_path / "train.csv"), "--target", "price", "--output", str(output)]
    long_run_options = ["--time", "300", "--jobs", "1", "--include", "lightgbm", "--cv", "2"]
    child = subprocess.Popen([sys.executable, "-m", "pipeseer", *arguments, *long_run_options])
    try:
        while not partial.exists():
            assert child.poll() is None
            time.sleep(0.05)
    finally:
        child.kill()
        child.wait()
    assert not output.exists()
    before = get_trained_pipelines(pipeseer.load(partial))

    result = CliRunner().invoke(main, [*arguments, "--resume", "--max-evaluations", "2", "--json"])
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)
    after = get_trained_pipelines(pipeseer.load(output))
    assert after[: len(before)] == before
    assert len(set(after)) == len(before) + 2
    assert not partial.exists()


@pytest.mark.parametrize("failure", ["missing directory", "a lambda"])
def test_checkpoint_failure_does_not_stop_fit(
    failure, create_table, fit_model, tmp_path, monkeypatch
):
    initialize = callbacks.CheckpointCallback.__init__

    def initialize_as_due(self, *args, **kwargs):
        initialize(self, *args, **kwargs)
        self._due_time = -np.inf

    monkeypatch.setattr(callbacks.CheckpointCallback, "__init__", initialize_as_due)
    path = tmp_path / ("absent/partial.seer" if failure == "missing directory" else "partial.seer")
    primitives = {
        "custom": FunctionTransformer(
            np.arcsinh if failure == "missing directory" else lambda X: 2 * X
        )
    }
    with pytest.warns(RuntimeWarning, match="No checkpoint was saved"):
        model = fit_model(
            *create_table(), "numbers impute custom linear", primitives=primitives, checkpoint=path
        )
    assert model.leaderboard_["status"].tolist() == ["ok"]
    assert not list(tmp_path.iterdir())


@pytest.fixture
def stub_latencies(monkeypatch):
    """Stub the latency per row: 1 s for a linear model, and 10 s for any other."""

    def latency(self, models):
        return 1.0 if type(models[0][-1]).__name__ == "Linear" else 10.0

    monkeypatch.setattr(candidate_pool, "measure_latency", latency)


def test_max_latency_bounds_the_ensemble(create_table, fit_model, stub_latencies):
    def fit_learners(limit):
        three = "numbers standardize impute <l>\n<l> ::= linear | mlp | lightgbm"
        leaderboard = fit_model(
            *create_table(), three, max_evaluations=3, max_latency=limit
        ).leaderboard_
        return [
            text.split()[-1] for text in leaderboard.query("weight > 0")["pipeline"]
        ], leaderboard

    assert len(set(fit_learners(100)[0]) - {"linear"}) > 1
    assert len(set(fit_learners(15)[0]) - {"linear"}) == 1
    used, leaderboard = fit_learners(5)
    assert used == ["linear"]
    assert leaderboard["reason"].str.contains("max_latency").sum() == 2
    with pytest.raises(RuntimeError, match="max_latency"):
        fit_learners(0.5)

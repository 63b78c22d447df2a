"""These tests run TPOT itself, without mocks."""

import gc
import os
import pickle
import time
from functools import partial
from itertools import count
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("tpot")

from ConfigSpace import ConfigurationSpace
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import KFold, check_cv, cross_val_score
from tpot import GraphPipeline, TPOTClassifier, TPOTEstimator, TPOTRegressor
from tpot.config.template_search_spaces import get_template_search_spaces
from tpot.objectives import number_of_nodes_objective
from tpot.search_spaces.nodes import EstimatorNode
from tpot.search_spaces.pipelines import ChoicePipeline

from pipeseer import Store
from pipeseer.integrations.tpot import accelerate, version_check
from pipeseer.integrations.tpot.offspring import OffspringGenerator
from pipeseer.integrations.tpot.racing import Incumbent, RaceContext, race_pipeline
from pipeseer.space.describing import describe

pytestmark = pytest.mark.filterwarnings("ignore")

WINE, DIABETES = load_wine(return_X_y=True), load_diabetes(return_X_y=True)
SMALL_RUN = {"cv": 3, "max_time_mins": None, "generations": 2, "population_size": 4, "verbose": 0}
SMALL_RUN["random_state"] = 0
RIDGES = EstimatorNode(Ridge, ConfigurationSpace({"alpha": (0.001, 10.0)}))


class HangingRegressor(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        while True:
            time.sleep(0.01)


class AlphaRanker:
    """Predicts that a higher alpha is better, and records the results passed to `tell`."""

    def __init__(self, X, y, metric, **settings):
        self.results = []

    def rank(self, pipelines):
        alphas = [dict(pipeline.learner.params).get("alpha", 1e9) for pipeline in pipelines]
        ranking = pd.DataFrame({"predicted_score": alphas, "uncertainty": 1 / np.array(alphas)})
        return ranking.assign(predicted_seconds=0.0).sort_values("predicted_score")[::-1]

    def choose(self, pipelines, k, seconds):
        return list(self.rank(pipelines).index[:k])

    def tell(self, pipeline, score, seconds, status):
        self.results.append((pipeline, score, status))


def assert_scores_are_measured(model, X, y):
    table, name = model.evaluated_individuals, model.objective_names[0]
    assert (table[name].isna() == table["Eval Error"].notna()).all()
    best = model.selected_best_score
    assert best[name] == table[name].max()
    scores = cross_val_score(best["Instance"], X, y, cv=model.cv_gen, scoring=model.scorers[0])
    assert best[name] == pytest.approx(scores.mean())
    assert describe(model.fitted_pipeline_) == describe(best["Instance"])


def test_linear_classifier_reports_and_stores_only_measured_scores(tmp_path):
    plain = TPOTClassifier(**SMALL_RUN)
    model = accelerate(plain, store=tmp_path / "runs.db", name="wine").fit(*WINE)
    assert isinstance(model, TPOTClassifier)
    assert (model.client, hasattr(plain, "fitted_pipeline_")) == (None, False)
    assert_scores_are_measured(model, *WINE)
    assert gc.get_freeze_count() == 0
    assert (model.predict(WINE[0]) == WINE[1]).mean() > 0.9

    table = model.evaluated_individuals
    assert 8 <= len(table) < model._evolver_instance.candidate_selector.generated_count / 5
    with Store(tmp_path / "runs.db") as store:
        runs = store.runs().set_index("pipeline")
        assert store.tables()["name"].tolist() == ["wine"]
    descriptions = table["Instance"].map(describe).map(str)
    stored = runs["score_roc_auc"].groupby(level=0).max()[descriptions]
    np.testing.assert_allclose(
        stored, table["roc_auc_score"].groupby(descriptions).transform("max")
    )


def test_graph_regressor_uses_the_given_client(client):
    workers = client.cluster.workers.values()
    before = sum(worker.state.executed_count for worker in workers)
    model = accelerate(TPOTRegressor("graph-light", client=client, **SMALL_RUN)).fit(*DIABETES)
    assert isinstance(model.fitted_pipeline_, GraphPipeline)
    assert_scores_are_measured(model, *DIABETES)
    task_count = sum(worker.state.executed_count for worker in workers) - before
    assert task_count == len(model.evaluated_individuals) >= 8
    assert (model.client, client.status) == (client, "running")


def test_memory_limit_starts_a_worker_process():
    def get_pid(estimator, X, y):
        return os.getpid()

    scorers = ["r2", get_pid], [1, 1]
    model = accelerate(TPOTEstimator(RIDGES, *scorers, False, memory_limit="8GB", **SMALL_RUN))
    assert_scores_are_measured(model.fit(*DIABETES), *DIABETES)
    (worker,) = set(model.evaluated_individuals["get_pid"])
    assert worker != os.getpid()


def test_ml4ml_predictor_guides_the_search():
    model = accelerate(TPOTRegressor(RIDGES, **SMALL_RUN), predictor="ml4ml").fit(*DIABETES)
    assert_scores_are_measured(model, *DIABETES)
    ranker, best = model._evolver_instance.ranker, describe(model.fitted_pipeline_)
    expected = ranker._predictor.model.predict([best]).score[0]
    assert ranker.rank([best])["predicted_score"][0] == pytest.approx(expected, rel=0.02)


def create_generator(name):
    space = get_template_search_spaces(name, False, n_samples=100, n_features=5, random_state=0)
    rng = np.random.default_rng(0)
    operations = ("mutate", "crossover", "mutate_then_crossover", "crossover_then_mutate")
    evolver = SimpleNamespace(
        rng=rng,
        individual_generator=(space.generate(rng) for _ in count()),
        **{f"{operation}_probability": 0.25 for operation in operations},
    )
    return OffspringGenerator(evolver, space, flatten=False, memory=None)


def test_minimal_pipelines_have_only_scalers_and_a_learner():
    specs = [item.spec for item in create_generator("linear").sample_minimal(40)]
    steps = {step.name for item in specs for step in item.features}
    assert steps
    assert all(name.endswith("_scaler") for name in steps)
    assert len({item.learner.name for item in specs}) > 8


@pytest.mark.parametrize("space", ["linear", "graph"])
def test_mutate_learners_changes_only_the_childs_learner(space):
    generator = create_generator(space)
    (parent,) = generator.sample_random(1)
    children = [item.spec for item in generator.mutate_learners([parent] * 30)]
    assert {item.features for item in children} == {parent.spec.features}
    assert len({item.learner for item in children}) == len(children) > 10
    assert describe(parent.individual.export_pipeline()) == parent.spec


def test_race_compares_matching_folds_for_any_first_fold():
    def get_fold_score(individual, X, y, step=None, **options):
        return np.array([] if step is None else [individual.estimator[step]])

    context = RaceContext(get_fold_score, None, None, check_cv(4))
    incumbent = Incumbent(np.array([0.9, 0.5, 0.7, 0.6]), noise_std=0.01, sign=1)
    run_race = partial(race_pipeline, context, incumbent=incumbent)
    run_race = partial(run_race, first_fold_timeout=np.inf, total_timeout=np.inf)
    better = run_race([0.91, 0.51, 0.71, 0.61], first_fold_index=1)
    assert (better.status, list(better.scores)) == ("ok", [0.91, 0.51, 0.71, 0.61])
    worse = run_race([0.91, 0.51, 0.6, 0.61], first_fold_index=2)
    assert (worse.status, list(worse.scores)) == ("dropped", [0.6])
    same = run_race(incumbent.scores, first_fold_index=0)
    assert (same.status, list(same.scores)) == ("dropped", [0.9, 0.5, 0.7])


def test_selection_takes_top_predictions_and_one_uncertain_candidate():
    model = accelerate(TPOTRegressor(RIDGES, **SMALL_RUN), ranker=AlphaRanker).fit(*DIABETES)
    alphas = [item.alpha for item in model.evaluated_individuals["Instance"]]
    assert min(alphas[:7]) > 9.5
    assert alphas[7] < min(alphas[:7])
    pipeline, score, status = model._evolver_instance.ranker.results[0]
    assert (pipeline, status) == (describe(Ridge(alphas[0])), "ok")
    assert score**2 == pytest.approx(-model.evaluated_individuals["mean_squared_error"][0])


def test_hanging_pipeline_times_out_and_small_space_is_exhausted():
    space = ChoicePipeline(
        [EstimatorNode(HangingRegressor, {}), EstimatorNode(Ridge, {"alpha": 2})]
    )
    model = accelerate(TPOTRegressor(space, **SMALL_RUN), ranker=AlphaRanker).fit(*DIABETES)
    assert list(model.evaluated_individuals["Eval Error"].fillna("")) == ["TIMEOUT", ""]
    assert isinstance(model.fitted_pipeline_, Ridge)


def test_max_time_mins_stops_the_run_and_warm_start_resumes():
    settings = SMALL_RUN | {"generations": None, "max_time_mins": 1e-6, "warm_start": True}
    model = accelerate(TPOTRegressor(RIDGES, **settings), ranker=AlphaRanker).fit(*DIABETES)
    assert len(first := model.evaluated_individuals) == 1
    model.set_params(max_time_mins=0.03).fit(*DIABETES)
    assert len(model.evaluated_individuals) > 1
    assert model.evaluated_individuals["mean_squared_error"][0] == first["mean_squared_error"][0]


def test_run_resumes_from_checkpoint(tmp_path):
    plain = TPOTRegressor(RIDGES, periodic_checkpoint_folder=tmp_path, **SMALL_RUN)
    first, second = (accelerate(plain, ranker=AlphaRanker).fit(*DIABETES) for _ in range(2))
    assert list(second.evaluated_individuals["Generation"]) == list(np.repeat([0, 1, 2, 3], 4))
    assert list(second.evaluated_individuals["mean_squared_error"].dropna()[:1]) == list(
        first.evaluated_individuals["mean_squared_error"][:1]
    )


def test_multiple_objectives_with_minimized_score_and_validation_split():
    def compute_mae(estimator, X, y):
        return np.abs(estimator.predict(X) - y).mean()

    objectives = {"other_objective_functions": [number_of_nodes_objective]}
    objectives |= {"other_objective_functions_weights": [-1], "validation_strategy": "split"}
    plain = TPOTEstimator(
        RIDGES, [compute_mae], [-1], False, **objectives, **SMALL_RUN | {"cv": KFold(3)}
    )
    table = accelerate(plain).fit(*DIABETES).evaluated_individuals
    assert table["compute_mae"].between(40, 70).all()
    assert (table["number_of_nodes_objective"] == 1).all()
    assert table["validation_compute_mae"].notna().any()


def test_error_names_the_cause_if_all_pipelines_fail():
    space = EstimatorNode(Ridge, {"solver": "unknown"})
    with pytest.raises(RuntimeError, match=r"could be evaluated; most often: .*'solver'"):
        accelerate(TPOTRegressor(space, **SMALL_RUN), ranker=AlphaRanker).fit(*DIABETES)


def test_incumbent_prunes_only_significantly_worse_scores():
    incumbent = Incumbent(np.array([0.9, 0.7, 0.8, 0.8]), noise_std=0.02, sign=1)
    assert incumbent.outperforms(np.array([0.85]))
    assert not incumbent.outperforms(np.array([0.89]))
    assert not incumbent.outperforms(np.array([0.89, 0.72]))
    assert incumbent.outperforms(np.array([0.89]), remaining_cost=1)
    assert not incumbent.outperforms(np.array([0.901]), remaining_cost=5)
    assert incumbent.estimate_mean(np.array([0.85])) == pytest.approx(0.75)
    assert not Incumbent(incumbent.scores, 0.02, sign=-1).outperforms(np.array([0.85]))


def test_accelerated_estimator_can_be_cloned_and_pickled():
    model = accelerate(TPOTClassifier(**SMALL_RUN), store="runs.db")
    for copy in (
        clone(model),
        pickle.loads(pickle.dumps(model)),
        accelerate(model, store="runs.db"),
    ):
        assert (type(copy), copy.get_params()) == (type(model), model.get_params())
        assert (copy._acceleration.store, copy.tpotestimator_kwargs["generations"]) == (
            "runs.db",
            2,
        )


def test_accelerate_rejects_invalid_estimators_and_versions(monkeypatch):
    with pytest.raises(TypeError, match="not Ridge"):
        accelerate(Ridge())
    with pytest.raises(ValueError, match="budget_range must be None"):
        accelerate(TPOTRegressor(budget_range=[0.5, 1]))
    monkeypatch.setattr(version_check, "version", lambda name: "1.10.0")
    with pytest.raises(ImportError, match=r"supports TPOT 1\.1, but 1\.10\.0 is installed"):
        accelerate(TPOTRegressor())


def test_pruned_pipeline_has_an_estimate_but_no_score():
    space = ChoicePipeline([EstimatorNode(Ridge, {"alpha": alpha}) for alpha in (0.1, 1e4)])

    class ReversedRanker(AlphaRanker):
        def rank(self, pipelines):
            return super().rank(pipelines)[::-1]

    model = accelerate(TPOTRegressor(space, **SMALL_RUN), ranker=ReversedRanker).fit(*DIABETES)
    dropped = model.evaluated_individuals.loc[1]
    assert (dropped["Eval Error"], np.isnan(dropped["mean_squared_error"])) == ("DROPPED", True)
    _, estimate, status = model._evolver_instance.ranker.results[1]
    assert (status, estimate) == ("dropped", pytest.approx(DIABETES[1].std(), rel=0.1))


def test_rarely_evaluated_learner_gets_a_slot():
    lassos = EstimatorNode(Lasso, ConfigurationSpace({"alpha": (0.001, 0.1)}))
    plain = TPOTRegressor(ChoicePipeline([RIDGES, lassos]), **SMALL_RUN)
    evaluated = (
        accelerate(plain, ranker=AlphaRanker).fit(*DIABETES).evaluated_individuals["Instance"]
    )
    assert [type(item) for item in evaluated[:4]] == [Ridge, Ridge, Lasso, Ridge]

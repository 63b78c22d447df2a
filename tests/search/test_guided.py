from collections import Counter
from math import inf
from random import Random
from zlib import crc32

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.neighbors import KNeighborsRegressor

from pipeseer import AutoRegressor, Grammar
from pipeseer.data.dataset import build_dataset
from pipeseer.prediction.meta_features import profile_dataset
from pipeseer.prediction.normalization import ScoreNormalizer
from pipeseer.prediction.surrogate import SurrogateModel
from pipeseer.provenance.records import Profile, Result
from pipeseer.provenance.store import Store, StoreError
from pipeseer.search.candidates import CandidateGenerator
from pipeseer.search.fidelity import remove_fidelity
from pipeseer.search.game import GrammarGame
from pipeseer.search.guided import SurrogateSearch
from pipeseer.search.local_search import sample_neighbor
from pipeseer.search.plan import ResourcePlan
from pipeseer.search.policy import load_pretrained_policy
from pipeseer.search.portfolio import iterate_portfolio
from pipeseer.search.scheduler import Scheduler
from pipeseer.space.syntax import parse_pipeline
from pipeseer.training.recorded import load_recorded_datasets

X, Y = make_friedman1(400, noise=1, random_state=0)
DEFAULT_LEARNERS = ["linear", "lightgbm", "mlp", "kernel_ridge", "forest"]


def create_search(grammar=None, rows=2000, seed=0, **options):
    statistics = profile_dataset(build_dataset(X, Y, classify=False)).statistics
    statistics |= {"rows": rows, "fold_rows": 0.8 * rows, "validation_rows": rows, "folds": 5}
    profile = Profile("regression", statistics)
    grammar = (grammar or Grammar.default().including(DEFAULT_LEARNERS)).for_table(
        "regression", ["numbers"]
    )
    normalizer, plan = (
        ScoreNormalizer("squares", 0, 1, 0.5),
        ResourcePlan(profile, rows * 4 // 5, 5, 60, inf, bool),
    )

    def create_guided_search(budget):
        generator = CandidateGenerator(grammar, load_pretrained_policy(profile), seed)
        surrogates = (SurrogateModel.load().bind_dataset(profile, normalizer) for _ in range(2))
        return SurrogateSearch(
            generator, *surrogates, budget, iterate_portfolio(profile, True), **options
        )

    return Scheduler(plan, create_guided_search).search


def run_search(search, losses, max_proposals):
    """`losses` are by learner, and each pipeline differs from its learner's by up to 2%."""
    proposals = []
    while len(proposals) < max_proposals and (proposal := search.ask()):
        pipeline = proposal.pipeline
        loss = losses.get(pipeline.learner.name, 0.5) * (1 + crc32(str(pipeline).encode()) / 2e11)
        search.tell(Result(pipeline, "ok", scores={"error": loss}, loss=loss, seconds=0.2))
        proposals.append(proposal)
    return proposals


def get_learner_names(proposals):
    return [proposal.pipeline.learner.name for proposal in proposals]


@pytest.mark.parametrize("best_learner", ["lightgbm", "mlp", "kernel_ridge"])
def test_starts_with_a_linear_model_then_favors_the_best_learner(best_learner):
    first, *rest = get_learner_names(run_search(create_search(), {best_learner: 0.1}, 30))
    assert first == "linear"
    assert Counter(rest).most_common(1)[0][0] == best_learner


def test_predicted_scores_converge_to_observed_scores():
    proposals = run_search(create_search(), {"lightgbm": 0.1}, 30)[15:]
    scores = [
        proposal.predicted_score
        for proposal in proposals
        if get_learner_names([proposal]) == ["lightgbm"]
    ]
    assert np.median(scores) == pytest.approx(0.1, rel=0.1)


def test_proposals_extend_beyond_the_portfolio_without_duplicates():
    search = create_search(stop_early=False)
    proposals = run_search(search, {"mlp": 0.1}, 70)
    keys = {remove_fidelity(proposal.pipeline) for proposal in proposals}
    assert len(keys) == 70
    assert len(keys - set(iterate_portfolio(search._profile, True))) > 25
    assert all(step.prior is not None for proposal in proposals for step in proposal.derivation)


def test_seed_determines_the_proposals():
    first, repeated, other = (
        run_search(create_search(seed=seed), {"mlp": 0.1}, 25) for seed in (1, 1, 2)
    )
    assert first == repeated
    assert first != other


def test_stops_early_on_a_small_noisy_dataset():
    losses = dict.fromkeys(DEFAULT_LEARNERS, 0.97)
    assert 40 <= len(run_search(create_search(rows=150), losses, 60)) < 60
    assert len(run_search(create_search(rows=150, stop_early=False), losses, 60)) == 60


def test_exhausts_a_small_grammar():
    grammar = Grammar.from_text("""
        <pipeline> ::= numbers <scale> impute kernel_ridge(alpha=<p>)
            | numbers lightgbm(learning_rate=<p>)
        <scale> ::= squash | rank | standardize
        <p> ::= 0.01 | 0.02 | 0.04 | 0.08
    """)
    proposals = run_search(create_search(grammar, preserve_fidelity=True), {}, 100)
    assert len({proposal.pipeline for proposal in proposals}) == len(proposals) == 16


def test_required_primitive_is_proposed_early():
    grammar = Grammar.default().with_primitive("neighbors", KNeighborsRegressor())
    assert "neighbors" in get_learner_names(
        run_search(create_search(grammar, required_primitives={"neighbors"}), {}, 4)
    )


def test_stored_runs_of_a_similar_dataset_improve_predictions(tmp_path):
    def fit_leaderboard(rows, evaluations, store):
        model = AutoRegressor(None, max_evaluations=evaluations, cv=2, store=store, random_state=0)
        return model.fit(X[rows], Y[rows]).leaderboard_.dropna(subset="score")

    fit_leaderboard(slice(390), 14, tmp_path / "runs.db")
    with_store, without_store = (
        fit_leaderboard(slice(10, None), 5, store) for store in (tmp_path / "runs.db", None)
    )
    errors = [
        (frame["score"] - frame["predicted_score"]).abs().mean()
        for frame in (with_store, without_store)
    ]
    assert errors[0] < 0.7 * errors[1]


def test_neighbor_differs_by_the_mutation_count():
    game = GrammarGame(Grammar.default().for_table("regression", ["numbers"]))
    start = game.find_actions(
        parse_pipeline("numbers squash impute mlp(frequency_count=4, width=32)")
    )
    rng, changes = Random(0), []
    for _ in range(100):
        productions = game.find_actions(sample_neighbor(game, start, 1, rng))
        changes.append(len(set(start) - set(productions)))
        assert game.find_actions(sample_neighbor(game, start, 3, rng)) is not None
    assert min(changes) == np.median(changes) == 1


def test_corrupt_stored_surrogate_raises_store_error(tmp_path):
    with Store(tmp_path / "runs.db") as store:
        store.attach("predictor.npz", b"not weights")
        with pytest.raises(StoreError, match="pretrain --predictor"):
            AutoRegressor(None, max_evaluations=1, store=store).fit(X, Y)


def test_runs_with_any_metric_are_surrogate_training_data(tmp_path):
    with Store(tmp_path / "runs.db") as store:
        model = AutoRegressor(None, metric="r2", max_evaluations=3, cv=2, store=store).fit(X, Y)
        (dataset,) = load_recorded_datasets(store)
    assert dataset.scores["loss"].tolist() == [entry.result.loss for entry in model.record_.entries]

import numpy as np
import pytest
from click.testing import CliRunner

from pipeseer import AutoRegressor, Grammar, Store
from pipeseer.cli import main
from pipeseer.prediction.surrogate import SurrogateModel
from pipeseer.provenance.records import Profile, Result, StopReason
from pipeseer.search.game import GrammarGame
from pipeseer.search.network import PolicyNetwork
from pipeseer.search.policy import (
    ATTACHMENT,
    CONTEXT_SIZE,
    NetworkPolicy,
    build_context,
    load_bundled_network,
)
from pipeseer.search.tree import TreeSearch
from pipeseer.space.registry import PRIMITIVE_VERSIONS
from pipeseer.space.syntax import parse_pipeline
from pipeseer.training.games import load_recorded_games
from pipeseer.training.pretrain import pretrain

LEARNERS = ["sk_ridge", "sk_svm", "sk_mlp", "sk_sgd", "sk_bagging", "sk_ada_boost"]
GRAMMAR = Grammar.from_text("<pipeline> ::= " + " | ".join(LEARNERS))


def create_profile(rows):
    return Profile("binary", {"rows": rows, "numbers": 5.0, "classes": 2.0})


def add_run(store, table, text, loss, versions=PRIMITIVE_VERSIONS, status="ok", **fields):
    store.add(table, Result(parse_pipeline(text), status, loss=loss, **fields), versions)


@pytest.fixture
def store(tmp_path):
    """`sk_sgd` wins on small tables, and `sk_bagging` on large ones."""
    random = np.random.default_rng(0)
    with Store(tmp_path / "runs.db") as store:
        for number in range(20):
            rows, winner = [(100.0, "sk_sgd"), (50_000.0, "sk_bagging")][number % 2]
            table = store.add_table(create_profile(rows + number), f"table {number}")
            for name in LEARNERS:
                add_run(store, table, name, 1.0 if name == winner else random.uniform(1.2, 1.4))
        yield store


def get_first_proposal(network, rows):
    policy = NetworkPolicy(network, build_context(create_profile(rows), GRAMMAR))
    return str(TreeSearch(GrammarGame(GRAMMAR), policy, 0).ask().pipeline)


def test_policy_learns_the_best_learner_per_dataset_and_generalizes(store):
    result = pretrain(store, {"mine": GRAMMAR}, from_scratch=True)
    assert [get_first_proposal(result.network, rows) for rows in (80, 90_000)] == [
        "sk_sgd",
        "sk_bagging",
    ]
    assert (result.run_count, result.family_count, result.held_out_count) == (120, 20, 4)
    (comparison,) = result.comparisons
    assert comparison.network_regrets.shape == (4, 5)
    assert comparison.network_regrets[:, 0].mean() == 0
    assert comparison.uniform_regrets[:, 0].mean() > 0.1
    assert not comparison.uniform_regrets[:, -1].any()


def test_only_latest_full_current_runs_of_the_grammar_are_loaded(tmp_path):
    with Store(tmp_path / "runs.db") as store:
        table = store.add_table(create_profile(100.0), "one", "family")
        add_run(store, table, "sk_ridge", 9.0)
        add_run(store, table, "sk_ridge", 1.0)
        add_run(store, table, "sk_svm", 2.0, seconds=1.0)
        add_run(
            store, table, "sk_mlp", None, status="timeout", reason=StopReason.TIMEOUT, seconds=3.0
        )
        add_run(store, table, "sk_sgd", 0.1, rows=50)
        add_run(store, table, "sk_bagging", 0.1, PRIMITIVE_VERSIONS | {"sk_bagging": -1})
        add_run(store, table, "sk_k_neighbors", 0.1)
        add_run(store, table, "sk_svm", None, status="timeout", reason=StopReason.TIMEOUT)
        add_run(store, table, "sk_ada_boost", None, scores={"accuracy": 0.9})
        add_run(store, store.add_table(Profile("binary", {})), "sk_svm", 1.0)
        (recording,) = load_recorded_games(store, {"mine": GRAMMAR})
    assert recording.family == "family"
    assert [str(trajectory.pipeline) for trajectory in recording.game.trajectories] == LEARNERS[:3]
    assert recording.game.rewards == pytest.approx([5 / 6, 1 / 2, 0])


def test_versions_of_a_named_dataset_share_a_family(tmp_path):
    with Store(tmp_path / "runs.db") as store:
        for rows, name in [(100.0, "churn"), (120.0, "churn"), (100.0, None), (120.0, None)]:
            table = store.add_table(create_profile(rows), name)
            for loss, learner in enumerate(LEARNERS):
                add_run(store, table, learner, loss)
        families = [recording.family for recording in load_recorded_games(store, {"mine": GRAMMAR})]
        assert families == ["churn", "churn", *list(store.profiles())[2:]]


def test_command_fine_tunes_the_bundled_weights_into_a_store_or_file(store, tmp_path):
    arguments = ["pretrain", str(store.path), "--grammar", "alphad3m"]
    to_file = CliRunner().invoke(main, [*arguments, "-o", str(tmp_path / "weights.npz")])
    assert "on the 4 of 20 families that were left out" in to_file.output
    assert store.attachment(ATTACHMENT) is None

    assert "weights learned from 120 runs" in CliRunner().invoke(main, arguments).output
    stored, written = (
        PolicyNetwork.from_bytes(content, CONTEXT_SIZE)
        for content in (store.attachment(ATTACHMENT), (tmp_path / "weights.npz").read_bytes())
    )
    np.testing.assert_array_equal(stored.weights["to_move"], written.weights["to_move"])
    bundled = load_bundled_network()
    assert stored.tokens[: len(bundled.tokens)] == bundled.tokens
    winner = bundled.token_indices["<E> ::= sk_sgd"]
    assert stored.weights["move_bias"][winner] > bundled.weights["move_bias"][winner]


def test_store_with_too_few_runs_is_rejected(tmp_path):
    Store(tmp_path / "empty.db").close()
    result = CliRunner().invoke(main, ["pretrain", str(tmp_path / "empty.db")])
    assert result.exit_code == 1
    assert "has 3 current runs of one grammar (default, alphad3m)" in result.output


def test_predictor_is_saved_in_the_store(tmp_path):
    path = tmp_path / "runs.db"
    X = np.random.default_rng(0).normal(size=(60, 3))
    AutoRegressor(None, max_evaluations=10, cv=2, store=path, random_state=0).fit(X, X[:, 0] ** 2)
    options = ["--predictor", "--from-scratch", "--steps", "2"]
    result = CliRunner().invoke(main, ["pretrain", str(path), *options])
    assert "a predictor learned from 1 table" in result.output
    with Store(path) as store:
        assert store.attachments() == ["predictor.npz"]
        assert len(SurrogateModel.load(store).vocabulary.tokens) < len(
            SurrogateModel.load().vocabulary.tokens
        )

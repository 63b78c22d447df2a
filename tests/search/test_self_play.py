from concurrent.futures import Future
from itertools import islice

import numpy as np
import pytest

from pipeseer.provenance.records import Profile, Result
from pipeseer.search.game import GrammarGame
from pipeseer.search.network import PolicyNetwork
from pipeseer.search.policy import CONTEXT_SIZE, build_context
from pipeseer.search.policy_training import train_policy
from pipeseer.search.replay_game import ReplayGame, compute_rewards, find_trajectory
from pipeseer.search.self_play import SelfPlaySearch
from pipeseer.search.trainer import BATCH_SIZE, LEARNING_RATE, STEP_COUNT, PolicyTrainer
from pipeseer.search.tree import TreeSearch
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.syntax import parse_pipeline

GAME = GrammarGame(
    Grammar.from_text(
        """
        <pipeline> ::= sk_svm(C=<a>, coef0=<b>, degree=<c>, gamma=<d>, tol=<e>)
    """
        + "".join(f"<{name}> ::= 0 | 1 | 2 | 3 | 4\n" for name in "abcde")
    )
)
CONTEXT = build_context(Profile("binary", {}))


def train_in_process(network, training_set, seed):
    future = Future()
    future.set_result(
        train_policy(network, training_set, STEP_COUNT, BATCH_SIZE, LEARNING_RATE, seed)
    )
    return future


def collect_losses(search, steps):
    losses = []
    for proposal in islice(iter(search.ask, None), steps):
        losses.append(sum(n for _, n in proposal.pipeline.learner.params))
        search.tell(Result(proposal.pipeline, "ok", loss=losses[-1]))
    return losses


def test_policy_generalizes_across_subtrees():
    uniform_losses = [collect_losses(TreeSearch(GAME, seed=seed), 60)[30:] for seed in range(3)]
    learned_losses = [
        collect_losses(SelfPlaySearch(GAME, CONTEXT, train_in_process, s, False), 60)[30:]
        for s in range(3)
    ]
    assert np.mean(learned_losses) < 0.9 * np.mean(uniform_losses)


def test_time_budgeted_search_does_not_wait_for_training():
    training_sets = []

    def submit_without_completing(network, training_set, seed):
        training_sets.append(training_set)
        return Future()

    assert (
        len(
            collect_losses(
                SelfPlaySearch(GAME, CONTEXT, submit_without_completing, 0, has_time_budget=True),
                40,
            )
        )
        == 40
    )
    assert [len(training_set.rewards) for training_set in training_sets] == [8]


def test_search_continues_after_the_trainer_dies():
    trainer = PolicyTrainer()
    trainer._worker.kill()
    with pytest.warns(RuntimeWarning, match="stopped learning: the worker process") as warned:
        assert (
            len(
                collect_losses(SelfPlaySearch(GAME, CONTEXT, trainer, 0, has_time_budget=False), 30)
            )
            == 30
        )
    trainer.close()
    assert len(warned) == 1


def test_replay_is_restricted_to_recorded_pipelines_and_favors_the_best():
    texts = [f"sk_svm(C={a}, coef0={b}, degree=0, gamma=0, tol=0)" for a, b in ["00", "01", "30"]]
    game = ReplayGame(
        CONTEXT, [find_trajectory(GAME, parse_pipeline(t)) for t in texts], [0.2, 0.9, 0]
    )
    assert sorted(str(p.pipeline) for p in iter(TreeSearch(game).ask, None)) == texts
    assert (
        game.compute_visit_frequencies(PolicyNetwork.create_untrained(CONTEXT_SIZE, 0), 0)[1] > 0.6
    )


def test_time_penalty_breaks_near_ties():
    runs = [("ok", 1.0, 100), ("ok", 1.01, 0.1), ("ok", 2.0, 0.01), ("timeout", None, 3)]
    results = [Result(parse_pipeline("sk_svm"), s, loss=loss, seconds=t) for s, loss, t in runs]
    assert compute_rewards(results, penalize_time=False) == [7 / 8, 5 / 8, 3 / 8, 0]
    assert compute_rewards(results, penalize_time=True) == [5 / 8, 7 / 8, 3 / 8, 0]


def test_replay_finds_the_optimum_in_a_poor_subtree():
    digits = [(0, 0, 0), *((1, b, c) for b in range(5) for c in range(5))]
    texts = [f"sk_svm(C={a}, coef0={b}, degree={c}, gamma=0, tol=0)" for a, b, c in digits]
    trajectories = [find_trajectory(GAME, parse_pipeline(text)) for text in texts]
    game = ReplayGame(CONTEXT, trajectories, [0.7, *[0.1] * 24, 1.0])
    assert (
        game.compute_visit_frequencies(PolicyNetwork.create_untrained(CONTEXT_SIZE, 0), 0).argmax()
        == 25
    )

from itertools import islice

import pytest

from pipeseer.provenance.records import Result
from pipeseer.search.game import GrammarGame
from pipeseer.search.random import RandomSearch
from pipeseer.search.tree import TreeSearch, uniform
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.syntax import parse_pipeline

LARGE_GRAMMAR = """
<pipeline> ::= sk_ridge(alpha=<n>, max_iter=<n>, tol=<n>) | sk_svm(C=<n>, max_iter=<n>, tol=<n>)
<n> ::= 0 | 1 | 2 | 3 | 4 | 5 | 6 | 7
"""
SMALL_GRAMMAR = "<pipeline> ::= sk_ridge(alpha=<n>) | sk_svm(C=<n>)\n<n> ::= 1 | 2"


def create_tree_search(text, seed=0, policy=uniform, **options):
    return TreeSearch(GrammarGame(Grammar.from_text(text)), policy, seed, **options)


def create_random_search(text, seed=0):
    return RandomSearch(Grammar.from_text(text), seed)


def compute_loss(pipeline):
    return 10 * (pipeline.learner.name == "sk_svm") + sum(n for _, n in pipeline.learner.params)


def run_search(search, steps, scale=float):
    pipelines = []
    for proposal in islice(iter(search.ask, None), steps):
        pipelines.append(proposal.pipeline)
        search.tell(Result(proposal.pipeline, "ok", loss=scale(compute_loss(proposal.pipeline))))
    return pipelines


def create_result(text, loss, status="ok"):
    return Result(parse_pipeline(text), status, loss=loss)


@pytest.mark.parametrize("create_search", [create_tree_search, create_random_search])
class TestProtocol:
    def test_every_pipeline_is_proposed_once(self, create_search):
        pipelines = run_search(create_search(LARGE_GRAMMAR), 2000)
        assert len(pipelines) == len(set(pipelines)) == 1024

    def test_told_pipelines_are_never_proposed(self, create_search):
        search = create_search(SMALL_GRAMMAR)
        search.tell(create_result("sk_ridge(alpha=1)", 0.1))
        search.tell(create_result("sk_svm(C=2)", None, "failed"))
        search.tell(create_result("not_in_the_grammar", 0.2))
        rest = sorted(str(proposal.pipeline) for proposal in iter(search.ask, None))
        assert rest == ["sk_ridge(alpha=2)", "sk_svm(C=1)"]

    def test_seed_determines_the_order(self, create_search):
        assert (
            run_search(create_search(LARGE_GRAMMAR, 1), 20)
            == run_search(create_search(LARGE_GRAMMAR, 1), 20)
            != run_search(create_search(LARGE_GRAMMAR, 2), 20)
        )

    def test_ambiguous_grammar_terminates_without_duplicates(self, create_search):
        search = create_search("<pipeline> ::= <a> sk_ridge | sk_svm\n<a> ::= nothing | <a> <a>")
        assert sorted(map(str, run_search(search, 10))) == ["sk_ridge", "sk_svm"]


def test_tree_search_outperforms_random_search():
    def sum_best_losses(create_search):
        return sum(
            min(map(compute_loss, run_search(create_search(LARGE_GRAMMAR, seed), 60)))
            for seed in range(20)
        )

    assert sum_best_losses(create_tree_search) < 0.6 * sum_best_losses(create_random_search)


def test_rewards_depend_only_on_loss_ranks():
    assert run_search(create_tree_search(LARGE_GRAMMAR), 50) == run_search(
        create_tree_search(LARGE_GRAMMAR), 50, scale=lambda loss: 1e9 * loss**3 - 7
    )


def test_virtual_loss_diversifies_pending_proposals():
    for seed in range(10):
        search = create_tree_search(LARGE_GRAMMAR, seed)
        assert {search.ask().pipeline.learner.name for _ in range(2)} == {"sk_ridge", "sk_svm"}


def test_derivation_records_prior_visits_and_value():
    search = create_tree_search(SMALL_GRAMMAR)
    search.tell(create_result("sk_ridge(alpha=1)", 0.1))
    search.tell(create_result("sk_svm(C=1)", 0.9))
    derivation = [(m.production, m.prior, m.visits, m.value) for m in search.ask().derivation]
    assert derivation == [
        ("<pipeline> ::= sk_ridge(alpha=<n>)", 0.5, 1, 0.75),
        ("<n> ::= 2", 0.5, 0, None),
    ]


@pytest.mark.parametrize(("prior", "expected"), [(0.63, "sk_ridge"), (0.65, "sk_svm")])
def test_action_selection_follows_equation_2(prior, expected):
    # 0.75 + 2.5 (1 - p) sqrt(2) / 2 and 0.25 + 2.5 p sqrt(2) / 2 are equal at p = 0.641.
    search = create_tree_search(
        SMALL_GRAMMAR, policy=lambda state, actions: ([1 - prior, prior], None), exploration=2.5
    )
    search.tell(create_result("sk_ridge(alpha=1)", 0.1))
    search.tell(create_result("sk_svm(C=1)", 0.9))
    assert search.ask().pipeline.learner.name == expected


@pytest.mark.parametrize(("loss", "status"), [(0.0, "dropped"), (float("nan"), "ok")])
def test_incomplete_result_ranks_last_and_replaces_an_earlier_result(loss, status):
    search = create_tree_search(SMALL_GRAMMAR)
    search.tell(create_result("sk_ridge(alpha=1)", 0.1))
    search.tell(create_result("sk_svm(C=1)", 0.9))
    search.tell(create_result("sk_ridge(alpha=1)", loss, status))
    assert str(search.ask().pipeline) == "sk_svm(C=2)"
    assert search.root.result_count == 2


def test_clear_policy_outputs_reevaluates_the_policy():
    priors = [1.0, 0.0]
    search = create_tree_search(SMALL_GRAMMAR, policy=lambda state, actions: (priors, None))
    assert str(search.ask().pipeline) == "sk_ridge(alpha=1)"
    priors.reverse()
    search.clear_policy_outputs()
    assert str(search.ask().pipeline) == "sk_svm(C=2)"


def test_simulated_episodes_repeat_the_optimum_without_proposing():
    search = create_tree_search(SMALL_GRAMMAR)

    def get_reward(state):
        return [step.format_body() for step in state.history] == ["sk_svm(C=<n>)", "2"]

    rewards = [get_reward(search.simulate_episode(get_reward)) for _ in range(100)]
    assert 85 < sum(rewards) < 100
    assert len(run_search(search, 10)) == 4


def test_policy_is_not_called_for_forced_actions():
    action_counts = []

    def policy(state, actions):
        action_counts.append(len(actions))
        return uniform(state, actions)[0], 0.7

    proposal = create_tree_search(
        "<pipeline> ::= <a>\n<a> ::= sk_ridge | sk_svm", policy=policy
    ).ask()
    assert action_counts == [2]
    assert [(step.prior, step.value) for step in proposal.derivation] == [(1, 0.7), (0.5, 0.7)]


def test_derive_does_not_mark_a_pipeline_as_proposed():
    search = create_tree_search(SMALL_GRAMMAR, policy=lambda state, actions: ([0.75, 0.25], None))
    search.tell(create_result("sk_svm(C=2)", 0.1))
    derivation = search.derive(parse_pipeline("sk_svm(C=1)"))
    assert [(step.prior, step.visits) for step in derivation] == [(0.25, 1), (0.75, 0)]
    assert search.derive(parse_pipeline("sk_mlp")) is None
    assert len(run_search(search, 10)) == 3


def test_sampled_actions_follow_the_priors():
    def policy(state, actions):
        return [0.8, 0.2], None

    pipelines = [
        create_tree_search(SMALL_GRAMMAR, seed, policy, sample_priors=True).ask().pipeline
        for seed in range(200)
    ]
    assert sum(p.learner.name == "sk_svm" for p in pipelines) == pytest.approx(40, abs=12)

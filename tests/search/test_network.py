from dataclasses import replace

import numpy as np
import pytest
import torch

from pipeseer.provenance.records import Profile
from pipeseer.search import policy_training
from pipeseer.search.game import GrammarGame
from pipeseer.search.network import EMBEDDING_SIZE, HIDDEN_SIZE, START_TOKENS, PolicyNetwork
from pipeseer.search.policy import CONTEXT_SIZE, NetworkPolicy, build_context, tokenize_action
from pipeseer.search.replay_game import ReplayGame, SelfPlayDataset, find_trajectory
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.syntax import parse_pipeline

GRAMMAR = Grammar.from_text("""
    <pipeline> ::= <clean> sk_ridge(alpha=<n>) | <clean> sk_svm(C=<n>)
    <clean> ::= sk_imputer
    <n> ::= 1 | 2 | 3
""")
GAME = GrammarGame(GRAMMAR)
CONTEXT = build_context(Profile("binary", {"rows": 300, "numbers": 4, "blanks": 0.1}))
TRAJECTORIES = [
    find_trajectory(GAME, parse_pipeline(f"sk_imputer {learner}={n})"))
    for learner in ("sk_ridge(alpha", "sk_svm(C")
    for n in (1, 2, 3)
]


@pytest.fixture
def network():
    """A network with every production in its vocabulary, and no zero weight."""
    untrained = PolicyNetwork.create_untrained(CONTEXT_SIZE, 0).extend_vocabulary(
        map(tokenize_action, GRAMMAR.productions), 0
    )
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.3, w.shape) for name, w in untrained.weights.items()}
    return PolicyNetwork(untrained.tokens, weights)


def evaluate_decisions(policy, trajectory):
    """Yield the priors, value and action index of each state with several legal actions."""
    state = GAME.get_initial_state()
    for action, legal_actions in zip(trajectory.actions, trajectory.legal_actions, strict=True):
        if len(legal_actions) > 1:
            yield *policy(state, legal_actions), legal_actions.index(action)
        state = GAME.apply_action(state, action)


def convert_to_tensors(network):
    return {name: torch.tensor(w, dtype=torch.float32) for name, w in network.weights.items()}


def test_network_matches_torch_lstm(network):
    weights, trajectory = convert_to_tensors(network), TRAJECTORIES[4]
    lstm = torch.nn.LSTM(EMBEDDING_SIZE + CONTEXT_SIZE, HIDDEN_SIZE).requires_grad_(False)
    lstm.weight_ih_l0[:] = torch.cat([weights["from_move"], weights["from_context"]]).T
    lstm.weight_hh_l0[:] = weights["from_hidden"]
    lstm.bias_ih_l0[:], lstm.bias_hh_l0[:] = weights["gate_bias"], 0

    def sum_rows(name, tokens):
        return sum(weights[name][network.tokens.index(token)] for token in tokens)

    embeddings = [
        sum_rows("embedding", tokens)
        for tokens in [START_TOKENS, *map(tokenize_action, trajectory.actions[:2])]
    ]
    context = torch.tensor(CONTEXT, dtype=torch.float32).expand(3, -1)
    hidden = lstm(torch.cat([torch.stack(embeddings), context], dim=1))[0][-1]
    legal_actions = map(tokenize_action, trajectory.legal_actions[2])
    logits = torch.stack(
        [sum_rows("to_move", w) @ hidden + sum_rows("move_bias", w) for w in legal_actions]
    )

    *_, (priors, value, _) = evaluate_decisions(
        NetworkPolicy(network, CONTEXT, uniform_fraction=0), trajectory
    )
    assert priors == pytest.approx(logits.softmax(0).tolist(), abs=1e-5)
    expected = (weights["to_value"] @ hidden + weights["value_bias"]).sigmoid().item()
    assert value == pytest.approx(expected, abs=1e-5)


def test_training_loss_matches_equation_1(network):
    rewards = [0.1, 0.2, 0.3, 0.9, 0.5, 0.6]
    training_set = SelfPlayDataset(
        network, [ReplayGame(CONTEXT, TRAJECTORIES, rewards)], 0
    ).run_self_play(network, 0, [1])
    policy = NetworkPolicy(network, CONTEXT, uniform_fraction=0)
    terms = [
        -np.log(priors[action]) + (value - reward) ** 2
        for trajectory, reward in zip(TRAJECTORIES, rewards, strict=True)
        for priors, value, action in evaluate_decisions(policy, trajectory)
    ]
    penalty = policy_training.L2_PENALTY * sum(np.square(w).sum() for w in network.weights.values())
    loss = policy_training.compute_loss(
        convert_to_tensors(network), training_set, np.arange(6), training_set.contexts
    )
    assert loss.item() == pytest.approx(np.mean(terms) + penalty, rel=1e-4)


def test_training_learns_visit_frequencies_and_rewards_per_context():
    other = build_context(Profile("regression", {}))
    games = [
        ReplayGame(CONTEXT, TRAJECTORIES, [0.9] * 6),
        ReplayGame(other, TRAJECTORIES, [0.2] * 6),
    ]
    dataset = SelfPlayDataset(PolicyNetwork.create_untrained(CONTEXT_SIZE, 0), games, 0)
    frequencies = np.array([3, 3, 3, 1, 1, 1, 0, 0, 0, 4, 4, 4.0])
    training_set = replace(
        dataset.run_self_play(dataset.network, 0, [1, 1]), sample_weights=frequencies
    )
    trained = policy_training.train_policy(dataset.network, training_set, 150, 128, 0.02, 0)
    for context, ridge, reward in [(CONTEXT, 0.75, 0.9), (other, 0, 0.2)]:
        priors, value, _ = next(
            evaluate_decisions(NetworkPolicy(trained, context, uniform_fraction=0), TRAJECTORIES[0])
        )
        assert (priors[0], value) == pytest.approx((ridge, reward), abs=0.06)


def test_unknown_action_gets_the_uniform_prior_and_others_a_minimum():
    one, two, _ = legal_actions = TRAJECTORIES[0].legal_actions[2]
    network = PolicyNetwork.create_untrained(CONTEXT_SIZE, 0).extend_vocabulary(
        [tokenize_action(one), tokenize_action(two)], 0
    )
    network.weights["move_bias"][network.token_indices[one.name]] = 1000
    priors, _ = NetworkPolicy(network, CONTEXT, uniform_fraction=0.3)(
        GAME.get_initial_state(), legal_actions
    )
    assert priors == pytest.approx([2 / 3 - 0.1, 0.1, 1 / 3])


def test_weights_round_trip_through_bytes(network):
    loaded = PolicyNetwork.from_bytes(network.to_bytes(), CONTEXT_SIZE)
    assert loaded.tokens == network.tokens
    for name, array in network.weights.items():
        np.testing.assert_allclose(loaded.weights[name], array, rtol=1e-6)


def test_from_bytes_rejects_invalid_content(network):
    content = network.to_bytes()
    scrambled = content[:200] + bytes(50) + content[250:]
    for corrupt in (b"", b"weights", content[:-40], scrambled):
        with pytest.raises(ValueError, match="file of policy weights"):
            PolicyNetwork.from_bytes(corrupt, CONTEXT_SIZE)
    with pytest.raises(ValueError, match=r"needs \d+ finite weights"):
        PolicyNetwork.from_bytes(content, CONTEXT_SIZE + 1)


def test_missing_and_extreme_statistics_give_a_bounded_context():
    assert not build_context(Profile("binary", {}))[1:].any()
    context = build_context(Profile("binary", {"rows": 1e12, "scale": np.inf, "tails": np.nan}))
    assert sorted(context[context != 0]) == [1, 2, 2]

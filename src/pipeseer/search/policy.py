"""The policy network as the policy of a tree search on one dataset."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from math import exp, log10
from typing import Protocol

import numpy as np
from scipy.special import expit

from pipeseer.provenance.records import Profile
from pipeseer.provenance.store import Store, StoreError
from pipeseer.search.network import (
    HIDDEN_SIZE,
    START_TOKENS,
    ActionTokens,
    ActivationFunctions,
    PolicyNetwork,
    compute_gate_inputs,
    compute_policy_head,
    compute_value,
    run_lstm_step,
)
from pipeseer.space.grammar.grammar import Grammar

ATTACHMENT = "policy.npz"
"""The name of the policy weights, in a store and in this package."""

UNIFORM_FRACTION = 0.15
_ACTIVATIONS = ActivationFunctions(expit, np.tanh)

# The network's input statistics, with typical values. Counts are log-transformed.
_TYPICAL_COUNTS = {
    "rows": 1500,
    "classes": 1,
    "numbers": 10,
    "categories": 1,
    "dates": 0,
    "texts": 0,
    "levels": 5,
    "repeating": 2,
    "rarest_class": 200,
}
_TYPICAL_MEASURES = {
    "target_scale": 0.5,
    "target_offset": 0.4,
    "target_ties": 0.5,
    "commonest_class": 0.5,
    "negative": 0.3,
    "two_valued": 0.1,
    "distinct": 1.8,
    "scale": 1.5,
    "scale_spread": 0.6,
    "offset": 0.7,
    "tails": 0.8,
    "collinearity": 0.3,
    "signal": 0.5,
    "signal_spread": 0.3,
}
FLAG_COUNT = 6
"""The context starts with this many binary features, which are never missing."""
CONTEXT_SIZE = FLAG_COUNT + len(_TYPICAL_COUNTS) + len(_TYPICAL_MEASURES)


class Action(Protocol):
    """An action that the network can encode."""

    @property
    def name(self) -> str: ...

    @property
    def primitives(self) -> frozenset[str]: ...


class GameState(Protocol):
    """A state that the network can encode."""

    @property
    def history(self) -> tuple[Action, ...]: ...


type _LstmState = tuple[np.ndarray, np.ndarray]
type _PolicyHead = tuple[list[int], np.ndarray, np.ndarray]


def tokenize_action(action: Action) -> ActionTokens:
    return (action.name, *sorted(action.primitives))


def build_context(profile: Profile, grammar: Grammar | None = None) -> np.ndarray:
    """Encode the task and the centered meta-features. A missing meta-feature is encoded as 0.

    Rewards are ranks within a grammar, so one flag marks those with only AlphaD3M's learners.
    """
    statistics = profile.statistics
    flags = [profile.task == task for task in ("binary", "multiclass", "regression")]
    flags += [statistics.get("blanks", 0) > 0, statistics.get("skew", 0) >= 1]
    flags.append(grammar is not None and {*grammar.learners} <= {*Grammar.alphad3m().learners})
    counts = [
        log10((1 + statistics.get(name, typical)) / (1 + typical))
        for name, typical in _TYPICAL_COUNTS.items()
    ]
    measures = [statistics.get(name, mean) - mean for name, mean in _TYPICAL_MEASURES.items()]
    return np.nan_to_num([*flags, *counts, *measures]).clip(-2, 2)


class NetworkPolicy:
    """Compute priors and values. LSTM states are cached, so a new state costs one LSTM step.

    An action outside the network's vocabulary gets the uniform prior.

    Parameters
    ----------
    network : PolicyNetwork
    context : ndarray of shape (CONTEXT_SIZE,)
        The output of `build_context`.
    uniform_fraction : float
        The weight of the uniform distribution in the priors, which keeps every action reachable.
    """

    def __init__(
        self,
        network: PolicyNetwork,
        context: np.ndarray,
        uniform_fraction: float = UNIFORM_FRACTION,
    ) -> None:
        self._context, self._uniform_fraction = context, uniform_fraction
        self.set_network(network)

    def set_network(self, network: PolicyNetwork) -> None:
        """Replace the weights and clear all caches."""
        self.network = network
        self._gate_inputs: dict[Action, np.ndarray] = {}
        self._heads: dict[tuple[Action, ...], _PolicyHead] = {}
        zeros, inputs = np.zeros(HIDDEN_SIZE), self._compute_gate_inputs(START_TOKENS)
        initial_state = run_lstm_step(network.weights, _ACTIVATIONS, inputs, zeros, zeros)
        self._lstm_states: dict[tuple[Action, ...], _LstmState] = {(): initial_state}

    def __call__(self, state: GameState, actions: Sequence[Action]) -> tuple[list[float], float]:
        hidden, _ = self._get_lstm_state(state.history)
        key = tuple(actions)
        indices, matrix, bias = self._heads.get(key) or self._build_head(key)
        uniform_prior = 1 / len(key)
        priors = [uniform_prior] * len(key)
        if indices:
            logits = (matrix.dot(hidden) + bias).tolist()
            max_logit = max(logits)
            odds = [exp(logit - max_logit) for logit in logits]
            scale = (1 - self._uniform_fraction) * uniform_prior * len(indices) / sum(odds)
            for index, action_odds in zip(indices, odds, strict=True):
                priors[index] = self._uniform_fraction * uniform_prior + scale * action_odds
        return priors, float(compute_value(self.network.weights, _ACTIVATIONS, hidden))

    def _get_lstm_state(self, history: tuple[Action, ...]) -> _LstmState:
        state = self._lstm_states.get(history)
        if state is None:
            inputs = self._gate_inputs.get(action := history[-1])
            if inputs is None:
                inputs = self._compute_gate_inputs(tokenize_action(action))
                self._gate_inputs[action] = inputs
            previous_state = self._get_lstm_state(history[:-1])
            state = run_lstm_step(self.network.weights, _ACTIVATIONS, inputs, *previous_state)
            self._lstm_states[history] = state
        return state

    def _compute_gate_inputs(self, tokens: ActionTokens) -> np.ndarray:
        encoded = self.network.encode([tokens])[0]
        return compute_gate_inputs(self.network.weights, encoded, self._context)

    def _build_head(self, actions: tuple[Action, ...]) -> _PolicyHead:
        """Cache the indices of the actions in the vocabulary, with their matrix and bias."""
        vocabulary = self.network.token_indices
        indices = [index for index, action in enumerate(actions) if action.name in vocabulary]
        encoded = self.network.encode([tokenize_action(actions[index]) for index in indices])
        self._heads[actions] = (indices, *compute_policy_head(self.network.weights, encoded))
        return self._heads[actions]


@cache
def load_bundled_network() -> PolicyNetwork:
    content = files(__package__).joinpath(ATTACHMENT).read_bytes()
    return PolicyNetwork.from_bytes(content, CONTEXT_SIZE)


def load_pretrained_network(store: Store | None = None) -> PolicyNetwork:
    """Load the weights that `pipeseer pretrain` saved in `store`, or else the bundled weights."""
    if store is None or (content := store.attachment(ATTACHMENT)) is None:
        return load_bundled_network()
    try:
        return PolicyNetwork.from_bytes(content, CONTEXT_SIZE)
    except ValueError as error:
        raise StoreError(
            f"cannot load {ATTACHMENT} from {store.path}: {error}. "
            "Run `pipeseer pretrain` on it again"
        ) from error


def load_pretrained_policy(
    profile: Profile, store: Store | None = None, grammar: Grammar | None = None
) -> NetworkPolicy:
    """Create the policy for one search. `grammar=None` means the default grammar."""
    return NetworkPolicy(load_pretrained_network(store), build_context(profile, grammar))

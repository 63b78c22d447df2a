"""The policy and value network, `(p, v) = f(s)` (AlphaD3M, section 2.1).

An LSTM reads one action per step, together with the task and the dataset's meta-features. The
functions accept NumPy arrays, for inference, or torch tensors, for training.
"""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from pipeseer.space.renamed_hyperparameters import rename_hyperparameters

HIDDEN_SIZE, EMBEDDING_SIZE = 32, 16
START_TOKENS = ("<start>",)
"""The input that precedes the first action."""

Array = Any
Weights = Mapping[str, Array]
ActionTokens = tuple[str, ...]
"""An action's name, followed by the names of its primitives."""


class ActivationFunctions(NamedTuple):
    """The two functions whose NumPy and torch implementations have different names."""

    sigmoid: Callable[[Array], Array]
    tanh: Callable[[Array], Array]


def compute_gate_inputs(weights: Weights, actions: Array, context: Array) -> Array:
    """Compute the input term of the gates. Each row of `actions` is a multi-hot token vector."""
    action_term = actions @ weights["embedding"] @ weights["from_move"]
    return action_term + context @ weights["from_context"] + weights["gate_bias"]


def run_lstm_step(
    weights: Weights, activations: ActivationFunctions, inputs: Array, hidden: Array, cell: Array
) -> tuple[Array, Array]:
    """Return the next hidden and cell states, of shape `[units]` or `[units, batch]`.

    The gates are in torch's order: input, forget, candidate, output.
    """
    logits = weights["from_hidden"] @ hidden + inputs
    gates = activations.sigmoid(logits)
    candidate = activations.tanh(logits[2 * HIDDEN_SIZE : 3 * HIDDEN_SIZE])
    cell = gates[HIDDEN_SIZE : 2 * HIDDEN_SIZE] * cell + gates[:HIDDEN_SIZE] * candidate
    return gates[3 * HIDDEN_SIZE :] * activations.tanh(cell), cell


def compute_policy_head(weights: Weights, actions: Array) -> tuple[Array, Array]:
    """Return the matrix and bias that map a hidden state to one logit per row of `actions`."""
    return actions @ weights["to_move"], actions @ weights["move_bias"]


def compute_value(weights: Weights, activations: ActivationFunctions, hidden: Array) -> Array:
    """Return the expected reward, between 0 and 1."""
    return activations.sigmoid(weights["to_value"] @ hidden + weights["value_bias"][0])


@dataclass(frozen=True)
class PolicyNetwork:
    """Immutable weights, and the tokens that index the embedding and the policy head."""

    tokens: tuple[str, ...]
    weights: Mapping[str, np.ndarray]

    @classmethod
    def create_untrained(cls, context_size: int, seed: int) -> Self:
        """Create a network with no action tokens, whose value is 0.5 in every state."""
        rng = np.random.default_rng(seed)
        weights = {name: np.zeros(shape) for name, shape in _get_shapes(0, context_size).items()}
        for name in ("from_move", "from_context", "from_hidden"):
            weights[name] = rng.uniform(-1, 1, weights[name].shape) / HIDDEN_SIZE**0.5
        weights["gate_bias"][HIDDEN_SIZE : 2 * HIDDEN_SIZE] = 1  # The forget gate.
        return cls((), weights).extend_vocabulary([START_TOKENS], seed)

    @classmethod
    def from_bytes(cls, content: bytes, context_size: int) -> Self:
        """Deserialize the output of `to_bytes`, without executing code."""
        try:
            with np.load(BytesIO(content)) as file:
                tokens, flat = tuple(file["words"].tolist()), file["weights"].astype(float)
        except (ValueError, KeyError, TypeError, EOFError, BadZipFile, zlib.error) as error:
            raise ValueError("the content is not an .npz file of policy weights") from error
        shapes = _get_shapes(len(tokens), context_size)
        ends = np.cumsum([np.prod(shape) for shape in shapes.values()])
        if flat.shape != (ends[-1],) or not np.isfinite(flat).all():
            raise ValueError(
                f"the policy network needs {ends[-1]} finite weights, "
                f"but the content has {np.isfinite(flat).sum()}"
            )
        parts = zip(shapes.items(), np.split(flat, ends[:-1]), strict=True)
        tokens = tuple(rename_hyperparameters(token, sort=False) for token in tokens)
        return cls(tokens, {name: part.reshape(shape) for (name, shape), part in parts})

    def to_bytes(self) -> bytes:
        """Serialize to .npz. The weights are concatenated, since one array loads faster."""
        flat = np.concatenate([self.weights[name].ravel() for name in _get_shapes(0, 0)])
        buffer = BytesIO()
        np.savez_compressed(buffer, words=np.array(self.tokens), weights=flat.astype(np.float32))
        return buffer.getvalue()

    @cached_property
    def token_indices(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    def extend_vocabulary(self, actions: Iterable[ActionTokens], seed: int) -> Self:
        """Return a copy with initial weights for the new tokens in `actions`."""
        tokens = sorted({token for action in actions for token in action}.difference(self.tokens))
        added = {
            "embedding": np.random.default_rng(seed).normal(0, 0.5, (len(tokens), EMBEDDING_SIZE)),
            "to_move": np.zeros((len(tokens), HIDDEN_SIZE)),
            "move_bias": np.zeros(len(tokens)),
        }
        extended = {name: np.concatenate([self.weights[name], added[name]]) for name in added}
        return type(self)((*self.tokens, *tokens), {**self.weights, **extended})

    def encode(self, actions: Sequence[ActionTokens]) -> np.ndarray:
        """Return a multi-hot `[actions, tokens]` matrix. Unknown tokens are ignored."""
        rows = np.zeros((len(actions), len(self.tokens)))
        for row, action in zip(rows, actions, strict=True):
            for token in action:
                if token in self.token_indices:
                    row[self.token_indices[token]] = 1
        return rows


def _get_shapes(token_count: int, context_size: int) -> dict[str, tuple[int, ...]]:
    return {
        "embedding": (token_count, EMBEDDING_SIZE),
        "from_move": (EMBEDDING_SIZE, 4 * HIDDEN_SIZE),
        "from_context": (context_size, 4 * HIDDEN_SIZE),
        "from_hidden": (4 * HIDDEN_SIZE, HIDDEN_SIZE),
        "gate_bias": (4 * HIDDEN_SIZE,),
        "to_move": (token_count, HIDDEN_SIZE),
        "move_bias": (token_count,),
        "to_value": (HIDDEN_SIZE,),
        "value_bias": (1,),
    }

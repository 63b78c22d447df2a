"""Train the policy network by gradient descent on equation 1 of the AlphaD3M paper.

`L = -pi log p + (v - e)^2 + alpha |theta|^2`. Trajectories are sampled in proportion to their
visit frequency, so each action is a sample from its state's search probabilities `pi`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeseer.search.network import (
    HIDDEN_SIZE,
    ActivationFunctions,
    Array,
    PolicyNetwork,
    Weights,
    compute_gate_inputs,
    compute_policy_head,
    compute_value,
    run_lstm_step,
)

L2_PENALTY = 3e-4
CONTEXT_DROPOUT = 0.2  # Simulates missing meta-features, and prevents memorizing datasets.


@dataclass(frozen=True)
class PolicyTrainingSet:
    """Complete trajectories. An action is a row index in `encoded_actions`; row 0 is the start.

    Attributes
    ----------
    encoded_actions : ndarray of shape (n_actions, n_tokens)
        The output of `PolicyNetwork.encode`.
    legal_masks : ndarray of shape (n_masks, n_actions)
        The distinct sets of legal actions.
    action_indices, mask_indices : ndarray of shape (n_trajectories, n_steps)
        The action taken and the legal mask at each step, padded with 0.
    contexts : ndarray of shape (n_trajectories, context_size)
    dropout_mask : ndarray of shape (context_size,)
        True for the context features that may be missing.
    rewards, sample_weights : ndarray of shape (n_trajectories,)
        The paper's `e`, and the visit frequency.
    """

    encoded_actions: np.ndarray
    legal_masks: np.ndarray
    action_indices: np.ndarray
    mask_indices: np.ndarray
    contexts: np.ndarray
    dropout_mask: np.ndarray
    rewards: np.ndarray
    sample_weights: np.ndarray


def unroll_lstm(weights: Weights, inputs: Array) -> Array:
    """Map gate inputs `[steps, batch, gates]` to hidden states `[steps, batch, units]`."""
    import torch

    activations = ActivationFunctions(torch.sigmoid, torch.tanh)
    hidden = cell = inputs.new_zeros(HIDDEN_SIZE, inputs.shape[1])
    states = []
    for step_inputs in inputs.transpose(1, 2).contiguous():
        hidden, cell = run_lstm_step(weights, activations, step_inputs, hidden, cell)
        states.append(hidden)
    return torch.stack(states).transpose(1, 2)


def compute_loss(
    weights: Weights, data: PolicyTrainingSet, batch: np.ndarray, contexts: np.ndarray
) -> Array:
    """Average equation 1 over the states in `batch` that have several legal actions."""
    import torch

    length = np.count_nonzero(data.action_indices[batch], axis=1).max()
    actions, masks = data.action_indices[batch, :length].T, data.mask_indices[batch, :length].T
    encoded = torch.from_numpy(data.encoded_actions).float()
    previous = torch.from_numpy(np.vstack([np.zeros_like(actions[:1]), actions[:-1]]))
    inputs = compute_gate_inputs(weights, encoded[previous], torch.from_numpy(contexts).float())
    steps, rows = np.nonzero(masks)
    hidden = unroll_lstm(weights, inputs)[steps, rows]

    matrix, bias = compute_policy_head(weights, encoded)
    is_illegal = torch.from_numpy(~data.legal_masks[masks[steps, rows]])
    logits = (hidden @ matrix.T + bias).masked_fill(is_illegal, -1e4)
    policy_loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(actions[steps, rows]))
    values = compute_value(weights, ActivationFunctions(torch.sigmoid, torch.tanh), hidden.T)
    value_loss = (values - torch.from_numpy(data.rewards[batch][rows]).float()).square().mean()
    penalty = sum(tensor.square().sum() for tensor in weights.values())
    return policy_loss + value_loss + L2_PENALTY * penalty


def train_policy(
    network: PolicyNetwork,
    data: PolicyTrainingSet,
    step_count: int,
    batch_size: int,
    learning_rate: float,
    seed: int,
) -> PolicyNetwork:
    """Run Adam with linear learning rate decay. `torch.optim` would take seconds to import."""
    import torch

    frequencies = data.sample_weights * data.mask_indices.any(axis=1)
    if not frequencies.any():
        return network
    rng = np.random.default_rng(seed)
    weights = {
        name: torch.tensor(array, dtype=torch.float32, requires_grad=True)
        for name, array in network.weights.items()
    }
    tensors = list(weights.values())
    moments = [(torch.zeros_like(tensor), torch.zeros_like(tensor)) for tensor in tensors]
    probabilities = frequencies / frequencies.sum()
    batches = rng.choice(len(frequencies), (step_count, batch_size), p=probabilities)
    for step, batch in enumerate(batches, 1):
        draws = rng.random((batch_size, len(data.dropout_mask)))
        contexts = np.where(data.dropout_mask & (draws < CONTEXT_DROPOUT), 0, data.contexts[batch])
        gradients = torch.autograd.grad(compute_loss(weights, data, batch, contexts), tensors)
        decayed_rate = learning_rate * (1 - (step - 1) / step_count)
        step_size = decayed_rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        for tensor, gradient, (mean, square) in zip(tensors, gradients, moments, strict=True):
            mean.lerp_(gradient, 0.1)
            square.lerp_(gradient.square(), 0.01)
            tensor.detach().addcdiv_(mean, square.sqrt() + 1e-8, value=-step_size)
    trained = {name: tensor.detach().double().numpy() for name, tensor in weights.items()}
    return PolicyNetwork(network.tokens, trained)


def preload_torch(state: None, should_stop: object) -> Iterator[None]:
    """Import PyTorch in a `WorkerProcess` before the first training set is ready."""
    import torch

    torch.set_num_threads(1)
    yield from ()


def train_in_process(state: None, should_stop: object, *args: Any) -> Iterator[PolicyNetwork]:
    """Run `train_policy` in a `WorkerProcess`."""
    yield train_policy(*args)

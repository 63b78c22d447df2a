"""Compare slice policies by replay. Requires PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pipeseer.search.slicing.network import Weights
from pipeseer.search.slicing.state import SliceFeatures, SliceState
from pipeseer.training.slicing.replay import CurveReplay, Policy, ReplayedFits, Scenarios
from pipeseer.training.slicing.training import (
    TrainingConfig,
    apply_configured_network,
)

CPU_BUDGETS = (1.0, 2.0, 4.0, 8.0, 16.0)
REPETITION_COUNT = 4  # The progress of a slice at the deadline is rounded at random.


def create_network_policy(weights: Weights, tokens: Tensor, config: TrainingConfig) -> Policy:
    def select_actions(state: SliceState, features: SliceFeatures) -> Tensor:
        return apply_configured_network(weights, tokens, features, config).logits.argmax(1)

    return select_actions


def create_order_policy(order: Sequence[int], max_cpu_fraction: float) -> Policy:
    """Train the pool in `order`, each pipeline until it converges or has used its fraction."""

    def select_actions(state: SliceState, features: SliceFeatures) -> Tensor:
        priorities = torch.zeros(state.seconds.shape[1])
        priorities[list(order)] = torch.arange(len(order), 0, -1).float()
        has_time = state.seconds < max_cpu_fraction * state.slot_count[:, None]
        can_start = state.is_scored | (state.start_estimates < state.remaining[:, None] / 2)
        scores = (1 + priorities + 100 * (has_time & can_start)) * state.is_available
        return torch.nn.functional.pad(scores, (0, 1), value=0.5).argmax(1)

    return select_actions


@torch.no_grad()
def evaluate_policy(replay: CurveReplay, policy: Policy) -> Tensor:
    """Return the `(datasets, budgets)` logarithms of the test losses on two cores."""
    dataset_count, pipeline_count = replay.curves.start_estimates.shape
    budgets = torch.tensor(CPU_BUDGETS).repeat_interleave(REPETITION_COUNT).repeat(dataset_count)
    datasets = torch.arange(dataset_count).repeat_interleave(len(budgets) // dataset_count)
    scenarios = Scenarios(
        datasets,
        budgets / 2,
        torch.full_like(datasets, 2),
        torch.zeros_like(datasets),
        torch.ones(len(datasets), pipeline_count),
        torch.ones(len(datasets)),
    )
    losses = ReplayedFits(replay, scenarios).run(policy)
    return losses.view(dataset_count, len(CPU_BUDGETS), REPETITION_COUNT).mean(2)

"""Train the slice network on the final test loss of replayed fits. Requires PyTorch.

The policy learns by proximal policy optimization. Several fits of one scenario form a group, whose
mean loss is their baseline. The curve predictor learns the recorded gains in the visited states.
"""

from dataclasses import dataclass
from math import inf, log

import torch
from torch import Tensor

from pipeseer.search.slicing.network import (
    SliceOutputs,
    Weights,
    apply_network,
    initialize_weights,
)
from pipeseer.search.slicing.state import (
    OBSERVED_PIPELINE_FEATURES,
    OBSERVED_PROGRESS_FEATURES,
    SliceFeatures,
    SliceState,
)
from pipeseer.training.slicing.replay import CurveReplay, ReplayedFits, Scenarios

CPU_BUDGET_RANGE = (0.7, 30.0)  # In seconds of the recording machine.
SLOT_COUNTS = (1, 2, 2, 2, 4)
DELEGATION_VALUE = 0.005  # The gain assumed for a whole budget that another search receives.
MAX_ADVANTAGE = 0.1  # Limits the influence of a single dataset.
ADVANTAGE_SCALE, MAX_PROBABILITY_CHANGE = 0.02, 0.2


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters of `train_slice_network`.

    Attributes
    ----------
    decision_fraction : the fraction of the replayed decisions that are trained on.
    policy_weight, curve_weight : the factors on the two losses. 0 leaves that output untrained.
    meta_noise : the standard deviation of the noise on meta-features, against memorization.
    reads_results : if False, the network sees no loss, which gives a learned static schedule.
    """

    iteration_count: int
    scenario_count: int
    group_size: int
    minibatch_count: int = 4
    decision_fraction: float = 0.5
    learning_rate: float = 0.005
    weight_decay: float = 0.1
    entropy_weight: float = 0.01
    policy_weight: float = 1.0
    curve_weight: float = 1.0
    meta_noise: float = 2.5
    reads_results: bool = True


PREDICTOR_STAGE = TrainingConfig(120, 96, 1, 8, learning_rate=0.01, policy_weight=0)
POLICY_STAGE = TrainingConfig(100, 32, 6, 2, decision_fraction=0.35, learning_rate=0.004)
"""An optional second stage. The bundled network lacks it: it gains nothing on held-out datasets."""


def apply_configured_network(
    weights: Weights, tokens: Tensor, features: SliceFeatures, config: TrainingConfig
) -> SliceOutputs:
    if not config.reads_results:
        pipelines, progress = features.pipelines.clone(), features.progress.clone()
        pipelines[..., OBSERVED_PIPELINE_FEATURES] = progress[..., OBSERVED_PROGRESS_FEATURES] = 0
        features = features._replace(pipelines=pipelines, progress=progress)
    return apply_network(torch, weights, tokens, features)


def sample_scenarios(
    replay: CurveReplay, tokens: Tensor, dataset_weights: Tensor, config: TrainingConfig
) -> Scenarios:
    """Vary the budget, the core count and each primitive's speed, and remove some pipelines."""
    count, pipeline_count = config.scenario_count, len(tokens)
    slot_counts = torch.tensor(SLOT_COUNTS)[torch.randint(len(SLOT_COUNTS), (count,))]
    cpu_seconds = torch.empty(count).uniform_(*map(log, CPU_BUDGET_RANGE)).exp()
    speeds = torch.randn(count, tokens.shape[1]) @ tokens.T / tokens.sum(1).sqrt()
    is_removed = (torch.rand(count, pipeline_count) < 0.05) & (torch.arange(pipeline_count) > 0)
    scenarios = Scenarios(
        torch.multinomial(dataset_weights, count, replacement=True),
        cpu_seconds / slot_counts,
        slot_counts,
        torch.randint(2, (count,)),
        torch.where(is_removed, inf, (0.3 * speeds).exp()),
        (0.35 * torch.randn(count)).exp(),
    )
    return Scenarios(*(array.repeat_interleave(config.group_size, 0) for array in scenarios))


def train_slice_network(
    replay: CurveReplay,
    tokens: Tensor,
    is_training: Tensor,
    config: TrainingConfig,
    initial: Weights | None = None,
) -> dict[str, Tensor]:
    """Train on the datasets of `replay` that `is_training` marks, from `initial` if given."""
    families, meta_features = replay.curves.families, replay.curves.meta_features
    dataset_weights = is_training / torch.bincount(families)[families].sqrt()
    seed = int(torch.randint(2**30, ()))
    initial = initial or initialize_weights(tokens.shape[1], meta_features.shape[1], seed)
    weights = {name: torch.as_tensor(a).clone().requires_grad_() for name, a in initial.items()}
    optimizer = torch.optim.AdamW(
        weights.values(), config.learning_rate, (0.9, 0.98), weight_decay=config.weight_decay
    )
    for iteration in range(config.iteration_count):
        schedule = 1 - iteration / config.iteration_count
        optimizer.param_groups[0]["lr"] = config.learning_rate * min(1, 2 * schedule)
        scenarios = sample_scenarios(replay, tokens, dataset_weights, config)
        samples = _collect_samples(replay, scenarios, weights, tokens, config)
        for rows in torch.randperm(len(samples[0])).chunk(config.minibatch_count):
            optimizer.zero_grad()
            minibatch = [array[rows] for array in samples]
            _compute_loss(weights, tokens, minibatch, config, schedule).backward()
            if torch.nn.utils.clip_grad_norm_(weights.values(), 1.0).isfinite():
                optimizer.step()
    return {name: array.detach() for name, array in weights.items()}


@torch.no_grad()
def _collect_samples(
    replay: CurveReplay,
    scenarios: Scenarios,
    weights: Weights,
    tokens: Tensor,
    config: TrainingConfig,
) -> list[Tensor]:
    """Return for each decision: advantage, action, its log probability, gains and features."""
    fits, steps = ReplayedFits(replay, scenarios), list[list[Tensor]]()
    noise = torch.randn(config.scenario_count, replay.curves.meta_features.shape[1])
    noise = config.meta_noise * noise.repeat_interleave(config.group_size, 0)

    def sample_actions(state: SliceState, features: SliceFeatures) -> Tensor:
        rows, actions = fits.is_active.nonzero()[:, 0], torch.zeros_like(scenarios.datasets)
        noisy = features._replace(meta_features=features.meta_features + noise)
        inputs = SliceFeatures(*(array[rows] for array in noisy))
        logits = apply_configured_network(weights, tokens, inputs, config).logits
        # The Gumbel trick samples from the softmax of the logits.
        actions[rows] = (logits - torch.empty_like(logits).exponential_().log()).argmax(1)
        if not steps or torch.rand(1) < config.decision_fraction:
            selected = logits.log_softmax(1).gather(1, actions[rows, None])[:, 0]
            gains = fits.compute_gains(features.ensemble_weights)[rows]
            steps.append([rows, actions[rows], selected, gains, *inputs])
        return actions

    rewards = -fits.run(sample_actions) + DELEGATION_VALUE * fits.delegated_fractions
    rewards = rewards.view(-1, config.group_size)
    advantages = (rewards - rewards.mean(1, keepdim=True)).clip(-MAX_ADVANTAGE, MAX_ADVANTAGE)
    advantages = (advantages - advantages.mean(1, keepdim=True)).flatten() / ADVANTAGE_SCALE
    fit_indices, *columns = (torch.cat(column) for column in zip(*steps, strict=True))
    return [advantages[fit_indices], *columns]


def _compute_loss(
    weights: Weights,
    tokens: Tensor,
    minibatch: list[Tensor],
    config: TrainingConfig,
    schedule: float,
) -> Tensor:
    advantages, actions, previous, gains, *arrays = minibatch
    features = SliceFeatures(*arrays)
    logits, log_gains = apply_configured_network(weights, tokens, features, config)
    log_probabilities = logits.log_softmax(1)
    ratios = (log_probabilities.gather(1, actions[:, None])[:, 0] - previous).exp()
    clipped = ratios.clip(1 - MAX_PROBABILITY_CHANGE, 1 + MAX_PROBABILITY_CHANGE)
    objective = torch.minimum(ratios * advantages, clipped * advantages).mean()
    entropy = -(log_probabilities.exp() * log_probabilities).sum(1).mean()
    # The Tweedie deviance estimates the mean gain without being dominated by a few large gains.
    deviances = gains * torch.exp(-log_gains / 2) + torch.exp(log_gains / 2)
    is_known = features.is_allowed[:, :-1] & features.is_scored.any(1, keepdim=True)
    curve_loss = (deviances.mean(2) * is_known).sum() / is_known.sum().clip(1)
    policy_loss = -objective - config.entropy_weight * schedule * entropy
    return config.policy_weight * policy_loss + config.curve_weight * curve_loss

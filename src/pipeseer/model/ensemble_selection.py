"""Choose ensemble weights from out-of-fold predictions, with cross-fitting for an honest score."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from pipeseer.evaluation.early_stopping import PARTITION_COUNT, assign_partitions
from pipeseer.tasks.objectives import Objective, SampleWeight

ROUND_COUNT = 16
BAG_COUNT, BAG_ROUND_COUNT = 3, 8  # Averaging the bags refines the weights of fewer rounds.
MIN_WEIGHT = 0.035  # A member with less is not worth its prediction time.
MAX_SELECTION_ROWS, MAX_SELECTION_CELLS = 20_000, 40_000
MAX_LOSS_RATIO = 1.02  # Of averaged weights to the best candidate, on the rows that chose them.


@dataclass(frozen=True)
class EnsembleLimits:
    """At most `max_members` members, whose `latencies` sum to at most `max_latency`."""

    max_members: float = inf
    max_latency: float = inf
    latencies: Sequence[float] | None = None


class _Selector:
    """Computes the loss of weighted candidates, aggregated as the objective aggregates them.

    Parameters
    ----------
    terms : ndarray of shape (n_candidates, n_outputs, n_rows)
        The candidates' predictions in the space in which they are averaged. For classification,
        the first output is that of each row's own class.
    y : the targets on the scale of `terms`, for regression.
    """

    def __init__(
        self, objective: Objective, terms: np.ndarray, y: np.ndarray, weight: np.ndarray
    ) -> None:
        self.objective, self.terms, self.y = objective, terms, y
        self.weight = (weight / weight.sum()).astype(np.float32)

    def take(self, rows: np.ndarray) -> _Selector:
        terms = self.terms.take(rows, axis=2)
        return _Selector(self.objective, terms, self.y[rows], self.weight[rows])

    def compute_losses(self, means: np.ndarray) -> np.ndarray:
        """Return the loss of each of `means`, which has the shape of `terms`."""
        if self.objective.is_classification:
            ratios = np.einsum("ckr,ckr->cr", means, means) / np.square(means[:, 0])
            losses = np.log(ratios, out=ratios) @ self.weight
        else:
            losses = self.objective.compute_row_losses(self.y, means[:, 0]) @ self.weight
        return np.nan_to_num(losses, nan=inf)

    def run_forward_selection(
        self, limits: EnsembleLimits, round_count: int = ROUND_COUNT
    ) -> np.ndarray:
        """Select with replacement (Caruana et al., 2004), and return the best round's weights."""
        count = len(self.terms)
        counts, best_weights, min_loss = np.zeros(count), np.eye(count)[0], inf
        total, trials = np.zeros_like(self.terms[0]), np.empty_like(self.terms)
        latencies = np.zeros(count) if limits.latencies is None else np.asarray(limits.latencies)
        for size in range(1, 2 if limits.max_members == 1 else round_count + 1):
            np.add(self.terms, total, out=trials)
            if not self.objective.is_classification:  # Probabilities are normalized anyway.
                trials /= size
            is_used = counts > 0
            is_allowed = is_used | (latencies[is_used].sum() + latencies <= limits.max_latency)
            losses = np.where(is_allowed, self.compute_losses(trials), inf)
            counts[choice := losses.argmin()] += 1
            total += self.terms[choice]
            if losses[choice] < min_loss:
                best_weights, min_loss = counts / size, losses[choice]
        return best_weights

    def average_weights(self, choices: list[np.ndarray], min_weight: float = 0) -> np.ndarray:
        """Average weights chosen on samples, without those that fail on the other rows.

        With a heavy-tailed target, a sample can miss the rows that dominate the loss.
        """
        max_loss = self.compute_losses(self.terms).min()
        max_loss += (MAX_LOSS_RATIO ** (1 / self.objective.loss_exponent) - 1) * abs(max_loss)
        choices = list(choices)
        while choices:
            weights = np.mean(choices, axis=0)
            weights[weights < min(min_weight, weights.max())] = 0
            weights /= weights.sum()
            if self._compute_weighted_loss(weights) <= max_loss:
                return weights
            del choices[np.argmax([self._compute_weighted_loss(choice) for choice in choices])]
        return self.run_forward_selection(EnsembleLimits())

    def _compute_weighted_loss(self, weights: np.ndarray) -> float:
        used = weights.nonzero()[0]
        mean = np.tensordot(weights[used].astype(np.float32), self.terms[used], 1)
        return float(self.compute_losses(mean[None])[0])


def _create_selector(
    objective: Objective,
    candidates: Sequence[np.ndarray],
    y: np.ndarray,
    weight: SampleWeight,
    rows: np.ndarray,
) -> _Selector:
    row_weights = np.ones(len(rows)) if weight is None else weight[rows]
    if objective.is_classification:
        class_count = candidates[0].shape[1]
        classes = (y[rows] + np.arange(class_count)[:, None]) % class_count
        smoothing = np.float32(0.02 / len(y))
        probabilities = [values[rows, classes] for values in candidates]
        terms = np.array(probabilities, np.float32) + smoothing
        return _Selector(objective, objective.to_additive(terms), y[rows], row_weights)
    if objective.has_log_link:  # A deviance is invariant to scaling, but not to translation.
        scale = y.mean() or 1
        outputs = [values[None, rows] for values in candidates]
        scaled = np.array(outputs) / scale
        terms = scaled.astype(np.float32)
        return _Selector(objective, terms, (y[rows] / scale).astype(np.float32), row_weights)
    # Errors are small differences of large numbers, so they are taken before rounding to float32.
    outputs, sampled_y = [values[None, rows] for values in candidates], y[rows]
    errors = np.array(outputs) - sampled_y
    errors /= np.abs(errors).mean(axis=(1, 2)).min() or 1
    targets = np.zeros(len(rows), np.float32)
    return _Selector(objective, errors.astype(np.float32), targets, row_weights)


@np.errstate(over="ignore", invalid="ignore")  # A candidate that is far off has an infinite loss.
def select_weights(
    objective: Objective,
    candidates: Sequence[np.ndarray],
    y: np.ndarray,
    weight: SampleWeight,
    limits: EnsembleLimits,
    cross_fitted: Sequence[np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each candidate's weight, and predictions by weights that never saw their row.

    For each partition of the rows, weights are chosen on several half-samples of the others. Their
    mean overfits less than one choice. The returned predictions are aggregated from `cross_fitted`,
    if given, whose stopping points were also chosen without their rows.
    """
    max_rows = min(MAX_SELECTION_ROWS, max(MAX_SELECTION_CELLS // candidates[0][0].size, 2000))
    rows = np.arange(0, len(y), 1 + len(y) // max_rows)
    if len(rows) < len(y) and not objective.is_classification:
        rows = np.union1d(rows, np.argpartition(-np.abs(y - np.median(y)), 20)[:20])
    selector = _create_selector(objective, candidates, y, weight, rows)
    partitions, rng = assign_partitions(len(y)), np.random.default_rng(0)
    sources = candidates if cross_fitted is None else cross_fitted
    is_limited = limits != EnsembleLimits()
    all_choices, predictions = [], np.zeros(candidates[0].shape)
    for index in range(min(PARTITION_COUNT, len(y))):
        others = np.flatnonzero(partitions[rows] != index) if len(y) > 1 else rows
        if is_limited:
            weights = selector.take(others).run_forward_selection(limits)
        else:
            bags = (rng.permutation(others)[: -(-len(others) // 2)] for _ in range(BAG_COUNT))
            choices = [
                selector.take(bag).run_forward_selection(limits, BAG_ROUND_COUNT) for bag in bags
            ]
            weights = selector.take(others).average_weights(choices)
            all_choices += choices
        held_out = np.flatnonzero(partitions == index)
        used = weights.nonzero()[0].tolist()
        predictions[held_out] = objective.aggregate(
            (weights[c], sources[c][held_out]) for c in used
        )
    if is_limited:
        return selector.run_forward_selection(limits), predictions
    return selector.average_weights(all_choices, MIN_WEIGHT), predictions

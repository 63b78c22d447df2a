"""Replay many time-sliced fits at once on recorded learning curves. Requires PyTorch."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from pipeseer.search.slicing.gram import (
    Array,
    compute_gram_errors,
    compute_mixing_gains,
    select_gram_weights,
)
from pipeseer.search.slicing.network import HORIZONS
from pipeseer.search.slicing.state import (
    ERROR_OFFSET,
    MAX_SLOT_COUNT,
    SELECTION_ROUND_COUNT,
    SLICE_GROWTH,
    SliceFeatures,
    SliceState,
    compute_features,
    compute_pause_times,
)

DECISION_SECONDS = 0.008  # The time for which a core waits between two slices.
FINAL_ROUND_COUNT = 16
MAX_GAIN = 0.5

type Policy = Callable[[SliceState, SliceFeatures], Tensor]
"""Returns each fit's action: a pool index, or the pool size to delegate the core."""


class CurveSet(NamedTuple):
    """The pool's learning curves on many datasets, as arrays or as tensors.

    Point 0 of every curve is the untrained state, a constant prediction.

    Attributes
    ----------
    seconds : shape (datasets, pipelines, points)
        CPU seconds, padded with infinity. A pipeline that does not apply has only point 0.
    iterations : shape (datasets, pipelines, points)
    sketches : shape (datasets, 2, pipelines, points, sketch size)
        Of the out-of-fold and the test residuals, relative to those of a constant prediction.
    start_estimates, total_estimates : shape (datasets, pipelines)
        The cost formulas' CPU seconds, calibrated to the recording machine.
    meta_features : shape (datasets, n_meta_features)
    exponents : shape (datasets,)
        Convert a ratio of squared errors to a ratio of losses.
    families : shape (datasets,)
        An index that related datasets share.
    """

    seconds: Array
    iterations: Array
    sketches: Array
    start_estimates: Array
    total_estimates: Array
    meta_features: Array
    exponents: Array
    families: Array


class Scenarios(NamedTuple):
    """The fits to replay. Each tensor has one row per fit.

    Attributes
    ----------
    datasets : indices into a `CurveSet`.
    wall_seconds, slot_counts : the budget, and the number of cores.
    validation_sides : 0, or 1 to exchange the out-of-fold rows and the test rows.
    time_factors : for each pipeline, a factor on its recorded times. Infinity removes it.
    estimate_factors : a factor on all cost estimates.
    """

    datasets: Tensor
    wall_seconds: Tensor
    slot_counts: Tensor
    validation_sides: Tensor
    time_factors: Tensor
    estimate_factors: Tensor


class CurveReplay:
    """Holds `curves` as tensors, with the products of all their sketches."""

    def __init__(self, curves: CurveSet) -> None:
        self.curves = CurveSet(*(torch.as_tensor(array) for array in curves))
        sketches = self.curves.sketches.flatten(2, 3).float()
        self.grams = sketches @ sketches.mT
        self.errors = self.grams.diagonal(0, 2, 3).contiguous()
        pipeline_count, point_count = curves.seconds.shape[1:]
        self.offsets = torch.arange(pipeline_count) * point_count

    def get_products(self, datasets: Tensor, sides: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """Return the `(fits, left, right)` products of points, given as rows of `grams`."""
        size = self.grams.shape[2]
        rows = ((2 * datasets + sides)[:, None] * size + left) * size
        return self.grams.take(rows[:, :, None] + right[:, None])


class ReplayedFits:
    """A batch of fits in simulated time. Each call of `step` makes one decision in every fit."""

    def __init__(self, replay: CurveReplay, scenarios: Scenarios) -> None:
        self._replay, self._scenarios = replay, scenarios
        curves, datasets, budgets = replay.curves, scenarios.datasets, scenarios.wall_seconds
        self._fits = torch.arange(len(datasets))
        factors = scenarios.time_factors / budgets[:, None]
        self._times = (curves.seconds[datasets] * factors[..., None]).nan_to_num(0, inf)
        self._iterations = curves.iterations[datasets]
        self._last_points = self._times.isfinite().sum(2) - 1
        factors = (scenarios.estimate_factors / budgets)[:, None]
        self._start_estimates = curves.start_estimates[datasets] * factors
        self._total_estimates = curves.total_estimates[datasets] * factors
        self._points = torch.zeros_like(self._last_points)
        self._previous_points = torch.zeros_like(self._points)
        self._pending_points = torch.zeros_like(self._points)
        # For each core: when it is next free, and the pipeline that it trains until then.
        has_slot = torch.arange(MAX_SLOT_COUNT) < scenarios.slot_counts[:, None]
        self._free_times = torch.where(has_slot, 0.0, inf)
        self._slot_pipelines = torch.full(has_slot.shape, -1)
        self._remaining = torch.ones(len(datasets))
        self._step_count = 0
        self.is_active = torch.ones(len(datasets), dtype=torch.bool)
        self.delegated_fractions = torch.zeros(len(datasets))

    def run(self, policy: Policy) -> Tensor:
        """Replay to the end, and return the logarithm of each ensemble's test loss."""
        while self.step(policy):
            pass
        scenarios, points = self._scenarios, self._pending_points
        rows = points + self._replay.offsets
        valid, test = (
            self._replay.get_products(scenarios.datasets, sides, rows, rows)
            for sides in (scenarios.validation_sides, 1 - scenarios.validation_sides)
        )
        weights = select_gram_weights(torch, valid, points > 0, FINAL_ROUND_COUNT)
        errors = compute_gram_errors(torch, test, weights).clip(0, 1.5) + ERROR_OFFSET
        return self._replay.curves.exponents[scenarios.datasets] * errors.log()

    def step(self, policy: Policy) -> bool:
        """Free the next core of each fit, and give it a slice. Return False if all have ended."""
        now, slots = self._free_times.min(1)
        self.is_active = now < 1
        if not self.is_active.any():
            return False
        now, pipelines = now.clip(0, 1), torch.arange(self._points.shape[1])
        has_ended = pipelines == self._slot_pipelines[self._fits, slots][:, None]
        self._previous_points = torch.where(has_ended, self._points, self._previous_points)
        self._points = torch.where(has_ended, self._pending_points, self._points)
        self._slot_pipelines[self._fits, slots] = -1
        self._remaining = 1 - now
        state = self._get_state((self._slot_pipelines[:, :, None] == pipelines).any(1))
        if self._step_count:
            actions = policy(state, compute_features(torch, state))
        else:
            actions = torch.zeros_like(slots)
        self._step_count += 1
        self._start_slices(state, actions, slots, now)
        return True

    def compute_gains(self, ensemble_weights: Tensor) -> Tensor:
        """Return what each pipeline would add to the ensemble after each of `HORIZONS`."""
        replay, datasets, points = self._replay, self._scenarios.datasets, self._points
        weights, members = ensemble_weights.topk(min(SELECTION_ROUND_COUNT, points.shape[1]))
        rows = (points + replay.offsets).gather(1, members)
        sides = [torch.full_like(datasets, side) for side in range(2)]

        def compute_products(columns: Tensor) -> Tensor:
            grams = [replay.get_products(datasets, side, rows, columns) for side in sides]
            return (weights[:, None] @ (grams[0] + grams[1]))[:, 0]

        error, gains = (compute_products(rows) * weights).sum(1, keepdim=True) + 1e-9, []
        for horizon in HORIZONS:
            later = self._find_points(self._get_times(points) + horizon * self._remaining[:, None])
            errors = replay.errors[datasets[:, None], :, later + replay.offsets].sum(2)
            fractions = compute_mixing_gains(
                error, compute_products(later + replay.offsets), errors
            )
            gains.append(-torch.log1p(-fractions.clip(0, MAX_GAIN)) * (later > points))
        return torch.stack(gains, 2) * replay.curves.exponents[datasets, None, None]

    def _get_times(self, points: Tensor) -> Tensor:
        return self._times.gather(2, points[..., None])[..., 0]

    def _find_points(self, times: Tensor) -> Tensor:
        """Return each pipeline's last point that takes at most its entry of `times`."""
        return (self._times <= times[..., None]).sum(2) - 1

    def _get_state(self, is_running: Tensor) -> SliceState:
        replay, scenarios, points = self._replay, self._scenarios, self._points
        datasets, sides = scenarios.datasets, scenarios.validation_sides
        rows, previous = points + replay.offsets, self._previous_points + replay.offsets
        return SliceState(
            replay.curves.meta_features[datasets],
            (points < self._last_points) & ~is_running,
            is_running,
            points > 0,
            replay.get_products(datasets, sides, rows, rows),
            replay.errors[datasets[:, None], sides[:, None], previous],
            self._get_times(points),
            self._start_estimates,
            self._total_estimates,
            self._remaining,
            scenarios.slot_counts.float(),
        )

    def _start_slices(self, state: SliceState, actions: Tensor, slots: Tensor, now: Tensor) -> None:
        fits, pipeline_count = self._fits, self._points.shape[1]
        is_training = self.is_active & (actions < pipeline_count)
        self.delegated_fractions += (1 - now) * ~is_training / state.slot_count
        chosen = fits, actions.clip(0, pipeline_count - 1)
        times, iterations, seconds = self._times[chosen], self._iterations[chosen], state.seconds
        # The recorded point that is nearest to the pause time, on a logarithmic scale.
        pause_times = compute_pause_times(torch, state)[chosen] / SLICE_GROWTH**0.5
        points = (times < pause_times[:, None]).sum(1).maximum(self._points[chosen] + 1)
        points = points.minimum(self._last_points[chosen])
        start = now + DECISION_SECONDS / self._scenarios.wall_seconds - seconds[chosen]
        end = start + times[fits, points]
        # At the deadline, a slice keeps its progress, which is rounded at random to a point.
        lower = ((times <= (1 - start)[:, None]).sum(1) - 1).maximum(self._points[chosen])
        upper = (lower + 1).clip(0, times.shape[1] - 1)
        fractions = (1 - start - times[fits, lower]) / (times[fits, upper] - times[fits, lower])
        has_stages = (lower > 0) & (iterations[fits, upper] - iterations[fits, lower] > 8)
        rounded = torch.where(has_stages & (torch.rand(len(fits)) < fractions), upper, lower)
        points = torch.where(end > 1, rounded, points)
        self._pending_points[chosen] = torch.where(
            is_training, points, self._pending_points[chosen]
        )
        self._slot_pipelines[fits, slots] = torch.where(is_training, actions, -1)
        self._free_times[fits, slots] = torch.where(is_training, end, inf)

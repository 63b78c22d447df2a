"""The Dask task: evaluate TPOT's objective fold by fold, and prune pipelines that cannot win."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from math import inf, sqrt
from typing import Any

import numpy as np
from func_timeout import FunctionTimedOut, func_timeout
from sklearn.base import BaseEstimator
from sklearn.model_selection import BaseCrossValidator
from threadpoolctl import ThreadpoolController

from pipeseer.evaluation.context import format_exception
from pipeseer.provenance.records import Status, StopReason
from pipeseer.runtime.threads import limit_blas_threads

PRUNING_STANDARD_ERRORS = 1.0  # The margin for a fast pipeline. It shrinks with the remaining cost.
MIN_TIED_FOLDS = 2  # A pipeline that ties on this many folds is treated as a duplicate.
PRIOR_FOLDS = 2  # The weight of the prior variance, in folds.


@dataclass(frozen=True)
class RaceContext:
    """The inputs that all evaluations of a run share. `cv` yields the same folds on each call."""

    objective: Callable[..., np.ndarray]
    X: Any
    y: Any
    cv: BaseCrossValidator


@dataclass(frozen=True)
class Incumbent:
    """The best pipeline so far.

    Attributes
    ----------
    scores : ndarray of shape (n_folds,)
        Its score on each fold.
    noise_std : float
        The prior standard deviation, across folds, of its difference from a good pipeline.
    sign : float
        1 if the score is maximized, or else -1.
    """

    scores: np.ndarray
    noise_std: float
    sign: float

    def rotate_folds(self, first_fold_index: int) -> Incumbent:
        return replace(self, scores=np.roll(self.scores, -first_fold_index))

    def estimate_mean(self, scores: np.ndarray) -> float:
        """Estimate the mean over all folds of a pipeline with `scores` on the first folds."""
        return float(self.scores.mean() + (scores - self.scores[: len(scores)]).mean())

    def outperforms(self, scores: np.ndarray, remaining_cost: float = 0) -> bool:
        """Test the paired differences. With `remaining_cost` >= 1, any positive mean suffices."""
        count = len(scores)
        differences = self.sign * (self.scores[:count] - scores)
        squares = PRIOR_FOLDS * self.noise_std**2 + count * differences.var()
        variance = squares / (PRIOR_FOLDS + count - 1)
        standard_error = sqrt(variance * (1 / count - 1 / len(self.scores)))
        margin = PRUNING_STANDARD_ERRORS * max(1 - remaining_cost, 0) * standard_error
        return bool(differences.mean() > margin)

    def is_tied_with(self, scores: np.ndarray) -> bool:
        """Ties on the incumbent's best folds do not count, since they may be perfect scores."""
        reference = self.scores[: len(scores)]
        count = (self.sign * reference < (self.sign * self.scores).max()).sum()
        return bool(count >= MIN_TIED_FOLDS and np.allclose(scores, reference, rtol=1e-9, atol=0))


@dataclass
class RaceResult:
    """A complete or partial evaluation.

    Attributes
    ----------
    folds : list of ndarray
        The scorers' values on each finished fold, starting at `first_fold_index`.
    objectives : ndarray or None
        All objective values, if every fold finished.
    seconds : float
        CPU seconds, extrapolated to all folds.
    max_fold_seconds : float
        The wall-clock time of the slowest fold.
    """

    status: Status = "ok"
    reason: str = ""
    folds: list[np.ndarray] = field(default_factory=list)
    objectives: np.ndarray | None = None
    seconds: float = 0.0
    max_fold_seconds: float = 0.0
    first_fold_index: int = 0

    @property
    def scores(self) -> np.ndarray:
        """The first scorer's value on each finished fold."""
        return np.array([fold[0] for fold in self.folds])


@dataclass(frozen=True)
class _ExportedIndividual:
    """Replaces an individual, whose whole search space would be serialized for the worker."""

    estimator: BaseEstimator

    def export_pipeline(self, **options: Any) -> BaseEstimator:
        return self.estimator


def race_pipeline(
    context: RaceContext,
    estimator: BaseEstimator,
    incumbent: Incumbent | None,
    *,
    first_fold_index: int,
    first_fold_timeout: float,
    total_timeout: float,
) -> RaceResult:
    """Cross-validate `estimator` until it is pruned or times out. Errors are returned as results.

    Callers randomize `first_fold_index`. Otherwise an incumbent that overfits the first fold would
    prune every other pipeline.
    """
    result, fold_count = RaceResult(first_fold_index=first_fold_index), context.cv.get_n_splits()
    deadline = time.monotonic() + total_timeout
    incumbent = incumbent and incumbent.rotate_folds(first_fold_index)

    def call_objective(**options: Any) -> np.ndarray:
        start_time = time.thread_time()
        try:
            with _get_openmp_controller().limit(limits=1):  # The limit is thread-local.
                values = context.objective(
                    _ExportedIndividual(estimator),
                    context.X,
                    context.y,
                    cv=context.cv,
                    export_graphpipeline=False,
                    **options,
                )
        finally:
            result.seconds += time.thread_time() - start_time
        if not np.isfinite(values).all():
            raise ValueError("the score is not finite")
        return values

    def call_with_timeout(timeout: float, **options: Any) -> np.ndarray:
        if timeout == inf:
            return call_objective(**options)
        return func_timeout(max(timeout, 1e-3), call_objective, kwargs=options)

    def stop_early(status: Status, reason: str, seconds: float | None = None) -> RaceResult:
        """Return a copy, because an interrupted thread may still update `result`."""
        extrapolated = (seconds or result.seconds) * fold_count / (fold + 1)
        return replace(result, status=status, reason=reason, seconds=extrapolated)

    try:
        with warnings.catch_warnings(action="ignore"), limit_blas_threads():
            for fold in range(fold_count):
                start_time, previous_seconds = time.monotonic(), result.seconds
                timeout = min(deadline - start_time, (3 if fold else 1) * first_fold_timeout)
                step = (first_fold_index + fold) % fold_count
                values = call_with_timeout(timeout, step=step, other_objective_functions=[])
                result.folds.append(values)
                elapsed, remaining_count = time.monotonic() - start_time, fold_count - fold - 1
                result.max_fold_seconds = max(result.max_fold_seconds, elapsed)
                if not remaining_count:
                    break
                remaining_cost = remaining_count * elapsed / (2 * first_fold_timeout)
                if incumbent and incumbent.outperforms(result.scores, remaining_cost):
                    return stop_early("dropped", f"worse than the best after {fold + 1} folds")
                if incumbent and incumbent.is_tied_with(result.scores):
                    return stop_early("dropped", f"tied with the best on {fold + 1} folds")
                if time.monotonic() + 0.7 * remaining_count * elapsed > deadline:
                    return stop_early("timeout", "the remaining folds would exceed the timeout")
            final_timeout = max(deadline - time.monotonic(), result.max_fold_seconds)
            other_objectives = call_with_timeout(final_timeout, scorers=[])
    except FunctionTimedOut:
        return stop_early(
            "timeout", StopReason.TIMEOUT, max(result.seconds, previous_seconds + timeout)
        )
    except Exception as error:
        return replace(result, status="failed", reason=format_exception(error))
    result.folds, result.first_fold_index = list(np.roll(result.folds, first_fold_index, axis=0)), 0
    result.objectives = np.concatenate([np.mean(result.folds, axis=0), other_objectives])
    return result


@cache
def _get_openmp_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")

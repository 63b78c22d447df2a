"""The inputs and outputs of the cost formulas that primitives declare.

The formulas' constants are fitted to runs recorded on one machine. A fit with a time budget scales
them by this machine's speed, and then each learner's estimates by the CPU time that it measures.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

Params = Mapping[str, Any]
"""The hyperparameters of a step that differ from their defaults."""

Statistics = Mapping[str, float]
"""A dataset's `Profile.statistics`."""


class Workload(NamedTuple):
    """The training matrix that a step receives on one fold, and the dataset that it comes from."""

    rows: int
    width: float
    statistics: Statistics

    @property
    def cells(self) -> float:
        return self.rows * self.width

    @property
    def outputs(self) -> float:
        """The class count for a multiclass target, otherwise 1."""
        class_count = self.statistics["classes"]
        return class_count if class_count > 2 else 1


class TransformCost(NamedTuple):
    """A transformer's output column count, and its CPU seconds on one fold."""

    width: float
    seconds: float


@dataclass(frozen=True)
class Cost:
    """The CPU time and memory of training on one fold.

    Attributes
    ----------
    start : float
        Seconds until the first usable iteration.
    step : float
        Seconds for each further iteration.
    steps : float
        The typical iteration count.
    stall : float
        The longest interval, in seconds, during which training cannot be interrupted.
    bytes : float
        Peak memory.
    """

    start: float
    step: float
    steps: float
    stall: float
    bytes: float

    @property
    def seconds(self) -> float:
        return self.start + self.step * self.steps

    def scale_times(self, factor: float) -> Cost:
        start, step, stall = (factor * seconds for seconds in (self.start, self.step, self.stall))
        return Cost(start, step, self.steps, stall, self.bytes)


def estimate_elementwise_cost(params: Params, workload: Workload) -> TransformCost:
    """Estimate a transformer that maps each cell to one cell."""
    return TransformCost(workload.width, workload.cells * 4e-9)


def estimate_unknown_learner_cost(params: Params, workload: Workload) -> Cost:
    """Give a lower bound, which only prevents infeasible jobs from starting."""
    return Cost(0.01 + workload.cells * 1e-7, 0, 0, 0, 24 * workload.cells)

"""The records that the packages exchange. None of them contains training data."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

import numpy as np

from pipeseer.data.blocks import BLOCK_NAMES, Task
from pipeseer.space.pipeline import Derivation, PipelineSpec

PROTOCOL_VERSION = 1
"""Incremented when a change to type inference, folds or early stopping invalidates stored runs."""

Status = Literal["ok", "dropped", "timeout", "failed", "skipped"]


class StopReason(StrEnum):
    """Why training ended before it converged. The value is the message that users see.

    Attributes
    ----------
    TRUNCATED : an iterative learner reached its time limit, and kept its best iteration.
    PAUSED : an iterative learner's time slice ended. It kept its best iteration, and can resume.
    PRUNED : an iterative learner was stopped because it could not reach the best loss.
    TIMEOUT : the time limit passed before there was a usable model.
    """

    TRUNCATED = "truncated at the time limit; the best iteration was kept"
    PAUSED = "paused in favor of other pipelines; the best iteration was kept"
    PRUNED = "pruned: its loss was far above the best pipeline's"
    TIMEOUT = "the time limit was exceeded"


@dataclass(frozen=True)
class Profile:
    """The description of a dataset from which pipeline performance is predicted.

    Attributes
    ----------
    task : {"binary", "multiclass", "regression"}
    statistics : dict of str to float
        `rows`, `classes` (0 for regression), the column count of each type, and meta-features.
    """

    task: Task
    statistics: dict[str, float]

    @property
    def block_names(self) -> list[str]:
        """The names of the column blocks that are not empty."""
        return [name for name in BLOCK_NAMES if self.statistics.get(name)]


@dataclass(frozen=True)
class Result:
    """The outcome of evaluating one pipeline on one dataset.

    Attributes
    ----------
    pipeline : PipelineSpec
    status : {"ok", "dropped", "timeout", "failed", "skipped"}
        Only `ok` was evaluated on every fold. `dropped` was pruned after its first folds, `timeout`
        exceeded its time limit (so `seconds` is a lower bound), and `skipped` never started.
    reason : StopReason or str
        Why the evaluation ended early. Code tests `stop_reason`, never this text.
    scores : dict of str to float
        Out-of-fold scores by metric name, not negated.
    loss : float or None
        The out-of-fold value of the objective. Lower is better.
    fold_losses, fold_seconds : tuple of float
        The loss and the CPU seconds of each fold.
    seconds : float
        CPU seconds, excluding steps that an earlier pipeline had already fitted.
    stages : int or None
        The number of iterations that an iterative learner kept.
    rows : int or None
        The maximum number of training rows per fold, if the pipeline trained on a subsample.
    derivation : tuple of Move
        The grammar productions that generated the pipeline.
    test_scores : dict of str to float
        Scores on the test set. Only `pipeseer collect` records them.
    sketch, test_sketch : ndarray or None
        Random projections of the out-of-fold and test residuals, which preserve the distances
        between pipelines. Only `pipeseer collect` records them.
    """

    pipeline: PipelineSpec
    status: Status
    reason: StopReason | str = ""
    scores: dict[str, float] = field(default_factory=dict)
    loss: float | None = None
    fold_losses: tuple[float, ...] = ()
    fold_seconds: tuple[float, ...] = ()
    seconds: float = 0.0
    stages: int | None = None
    rows: int | None = None
    derivation: Derivation = ()
    test_scores: dict[str, float] = field(default_factory=dict)
    sketch: np.ndarray | None = field(default=None, compare=False)
    test_sketch: np.ndarray | None = field(default=None, compare=False)

    @property
    def stop_reason(self) -> StopReason | None:
        """None if training converged, or if `reason` is free text such as an error message."""
        return self.reason if isinstance(self.reason, StopReason) else None

    @property
    def is_unconverged(self) -> bool:
        """Whether training would have continued with more time, so `seconds` is a lower bound."""
        return self.stop_reason in (StopReason.TRUNCATED, StopReason.PAUSED)

    @property
    def is_final(self) -> bool:
        """False if more time or more rows, as after a warm start, might give another result."""
        is_paused = self.stop_reason is StopReason.PAUSED
        return self.status not in ("timeout", "skipped") and self.rows is None and not is_paused

"""Train one learner on one fold."""

import time
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np

from pipeseer.space.applying import pad_missing_classes, predict_learner
from pipeseer.space.primitives.iterative import IterativeLearner
from pipeseer.space.primitives.log_target import unwrap_estimator


class FoldData(NamedTuple):
    """A learner's input. `X_valid` is None for a model that is not validated."""

    X: Any
    y: np.ndarray
    weight: np.ndarray | None
    X_valid: Any = None


class FoldTrainer:
    """Trains `learner` one stage at a time, and can be paused between stages.

    A learner that is not iterative has a single stage.

    Parameters
    ----------
    load_data : called in the first stage, so that its CPU time counts for this fold.
    class_count : the number of columns of predicted probabilities, or 0 for regression.

    Attributes
    ----------
    predictions : for the validation rows, after the latest stage.
    cpu_seconds : the total over all stages.
    """

    def __init__(
        self, learner: Any, load_data: Callable[[], FoldData], class_count: int = 0
    ) -> None:
        self.learner, self.class_count = learner, class_count
        self.is_iterative = isinstance(unwrap_estimator(learner), IterativeLearner)
        self.predictions: np.ndarray | None = None
        self.cpu_seconds = 0.0
        self._load_data = load_data
        self._stages: Generator[np.ndarray | None] | None = None

    def advance(self, stride: int | None = None) -> bool:
        """Run one stage of `stride` iterations. Return False if no stage was left."""
        start_time = time.thread_time()
        self._stages = self._stages or self._run_stages(stride)
        try:
            self.predictions = next(self._stages)
        except StopIteration:
            return False
        finally:
            self.cpu_seconds += time.thread_time() - start_time
        return True

    def save_best_iteration(self) -> None:
        """Make the learner predict with its current state, however training continues."""
        if self.is_iterative:
            unwrap_estimator(self.learner).save_best_iteration()

    def close(self) -> None:
        """Release the training data."""
        if self._stages is not None:
            self._stages.close()

    def _run_stages(self, stride: int | None) -> Generator[np.ndarray | None]:
        X, y, weight, X_valid = self._load_data()
        learner, class_count = self.learner, self.class_count
        if self.is_iterative:
            stages = learner.iterate_stages(X, y, weight, X_valid, stride)
            del X, X_valid
            try:
                for outputs in stages:
                    yield (
                        None
                        if outputs is None
                        else pad_missing_classes(outputs, learner, class_count)
                    )
            finally:
                stages.close()
        else:  # It gets copies, because it may overwrite its input.
            learner.fit(X.copy(), y, **({} if weight is None else {"sample_weight": weight}))
            yield None if X_valid is None else predict_learner(learner, X_valid.copy(), class_count)

"""The base class of learners that a deadline or early stopping can interrupt."""

from collections.abc import Callable, Generator
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from pipeseer.data.blocks import SparseBlock
from pipeseer.data.lazy_matrix import LazyMatrix
from pipeseer.runtime.cancellation import check_cancellation
from pipeseer.tasks.objectives import Objective, get_objective

Stages = Generator[np.ndarray | None]


def as_float32(X: Any) -> Any:
    if sparse.issparse(X):
        return sparse.csr_matrix(X, dtype=np.float32)
    return np.ascontiguousarray(X, dtype=np.float32)


def as_dense(X: Any) -> np.ndarray:
    return as_float32(X.toarray() if sparse.issparse(X) else X)


def apply_in_chunks(function: Callable[[np.ndarray], np.ndarray], X: np.ndarray) -> np.ndarray:
    """Compute `function(X)` on chunks of rows, which bounds the size of temporary arrays."""
    chunk_size = 20_000
    first = function(X[:chunk_size])
    if len(X) <= chunk_size:
        return first
    result = np.empty((len(X), first.shape[1]), first.dtype)
    result[:chunk_size] = first
    for start in range(chunk_size, len(X), chunk_size):
        check_cancellation()
        result[start : start + chunk_size] = function(X[start : start + chunk_size])
    return result


class IterativeLearner(BaseEstimator):
    """A classifier or a regressor, depending on `objective`, that trains in short stages.

    `fit` trains for `steps` iterations, whose unit each subclass defines. An evaluation iterates
    over `iterate_stages` instead, and calls `save_best_iteration` at each new best loss.

    Subclasses receive class indices or the target on the objective's scale, and sample weights with
    a mean of 1. Their outputs have one column for each class probability, or one for the target.

    Attributes
    ----------
    max_steps : int
        The limit on `steps` during an evaluation.
    patience : int
        The number of steps without a lower validation loss after which an evaluation stops.
    """

    objective: str
    steps: int
    max_steps = 100_000
    patience = 0
    allows_missing = False
    allows_sparse = False
    allows_lazy = False  # Whether `_train` reads a `LazyMatrix` in chunks.
    allows_soft_targets = False  # Whether `y` may be a matrix of class probabilities.

    @property
    def _objective(self) -> Objective:
        return get_objective(self.objective)

    def _train(self, X: Any, y: np.ndarray, weight: np.ndarray, X_valid: Any) -> Stages:
        """Advance `steps_` by `stride_` at a time up to `steps`, yielding outputs for `X_valid`."""
        raise NotImplementedError

    def _choose_stride(self, row_count: int, column_count: int) -> int:
        """Choose the steps per stage, trading deadline precision against validation overhead."""
        return 1

    def _compute_outputs(self, X: Any) -> np.ndarray:
        raise NotImplementedError

    def save_best_iteration(self) -> None:
        """Save the latest stage as the state used for prediction."""
        raise NotImplementedError

    def iterate_stages(
        self,
        X: Any,
        y: np.ndarray,
        sample_weight: Any = None,
        X_valid: Any = None,
        stride: int | None = None,
    ) -> Stages:
        """Train, yielding probabilities or values for `X_valid` after every `stride` steps."""
        if not (self.allows_lazy and isinstance(X, LazyMatrix)):
            X = self._convert_input(X)
            self._check_missing(X)
        weight = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        if self.allows_soft_targets and self._objective.is_classification and np.ndim(y) == 2:
            self.classes_, self.n_outputs_ = np.arange(y.shape[1]), y.shape[1]
        elif self._objective.is_classification:
            self.classes_, y = np.unique(y, return_inverse=True)
            self.n_outputs_ = len(self.classes_)
            if self.n_outputs_ < 2:
                raise ValueError("y must contain at least 2 classes; the training rows have 1.")
        else:
            self.n_outputs_ = 1
            self.target_center_, self.target_scale_ = self._objective.compute_target_scale(
                y, weight
            )
            if self._objective.has_log_link:  # The exponential magnifies any extrapolation.
                low = float(y.min()) / 2 or 1e-4 * self.target_scale_
                self.prediction_bounds_ = low, max(2 * float(y.max()), low)
            y = ((y - self.target_center_) / self.target_scale_).astype(np.float32)
        self.n_features_in_, self.steps_ = X.shape[1], 0
        self.stride_ = stride or self._choose_stride(*X.shape)
        X_valid = None if X_valid is None else self._convert_input(X_valid)
        training = self._train(X, y, (weight / weight.mean()).astype(np.float32), X_valid)
        del X  # A learner that makes its own representation can then free it.
        for outputs in training:
            yield None if outputs is None else self._to_predictions(outputs)

    def fit(self, X: Any, y: np.ndarray, sample_weight: Any = None) -> Self:
        for _ in self.iterate_stages(X, np.asarray(y), sample_weight):
            self.save_best_iteration()
        return self

    @available_if(lambda self: self._objective.is_classification)
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._compute_outputs(self._convert_input(X))

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._compute_outputs(self._convert_input(X))
        if self._objective.is_classification:
            return self.classes_[outputs.argmax(axis=1)]
        return self._to_predictions(outputs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy or R squared, as scikit-learn's estimators do."""
        metric = accuracy_score if self._objective.is_classification else r2_score
        return metric(y, self.predict(X), sample_weight=sample_weight)

    def _check_missing(self, X: Any) -> None:
        if not self.allows_missing and np.isnan(X.sum()):
            raise ValueError(
                f"X contains missing values, which {type(self).__name__} does not support. "
                "Put `impute` before it."
            )

    def _convert_input(self, X: Any) -> Any:
        if not self.allows_sparse:
            return as_dense(X)
        return as_float32(X.matrix if isinstance(X, SparseBlock) else X)

    def _to_predictions(self, outputs: np.ndarray) -> np.ndarray:
        if self._objective.is_classification:
            return outputs
        values = outputs[:, 0].astype(float) * self.target_scale_ + self.target_center_
        return values.clip(*self.prediction_bounds_) if self._objective.has_log_link else values

    def _encode_targets(self, y: np.ndarray) -> np.ndarray:
        """Return `y` in the shape of the outputs: one-hot classes, or a single column."""
        if self._objective.is_classification:
            return as_float32(y) if y.ndim == 2 else np.eye(self.n_outputs_, dtype=np.float32)[y]
        return y[:, None]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self._objective.is_classification:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

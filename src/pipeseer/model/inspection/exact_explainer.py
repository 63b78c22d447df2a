"""Closed-form Shapley values of a learner's scores: TreeSHAP, and the terms of a linear model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from pipeseer.data.blocks import Blocks, count_rows, take_rows
from pipeseer.model.inference import InferencePlan, apply_transformer
from pipeseer.model.inspection.lineage import trace_features
from pipeseer.model.inspection.perturbation import iter_batches
from pipeseer.space.applying import concatenate_columns, pad_missing_classes, predict_learner
from pipeseer.space.primitives.iterative import as_dense
from pipeseer.space.primitives.lightgbm import LightGBM
from pipeseer.space.primitives.linear import Linear
from pipeseer.space.primitives.log_target import LogTarget, unwrap_estimator
from pipeseer.tasks.objectives import get_objective

LEAF_BUDGET = 32  # TreeSHAP runs on as many fold models as have this many leaves per tree in total.
MAX_LEAVES = 48  # TreeSHAP costs about four predictions per leaf, so larger trees are sampled.
PATH_POINTS = (np.arange(8) + 0.5) / 8


@dataclass(frozen=True)
class ExactExplainer:
    """Explains one fitted pipeline, whose predictions count with `weight`."""

    weight: float
    pipeline: Pipeline
    lineage: sparse.csr_array
    feature_means: np.ndarray
    class_count: int

    def explain(self, blocks: Blocks, outputs: np.ndarray) -> np.ndarray:
        """Return `[rows, outputs, columns]` contributions for `[rows, outputs]` class indices."""
        feature_count, column_count = self.lineage.shape
        contributions = np.empty((*outputs.shape, column_count))
        for rows in iter_batches(count_rows(blocks), feature_count * max(self.class_count, 1)):
            X = _compute_features(self.pipeline, take_rows(blocks, rows))
            base_scores, terms = self._decompose_scores(X)
            slopes = self._compute_slopes(base_scores, terms.sum(axis=2), outputs[rows])
            by_column = (slopes @ terms).reshape(-1, feature_count) @ self.lineage
            contributions[rows] = by_column.reshape(len(rows), -1, column_count)
        return self.weight * contributions

    def reproduces_predictions(self, blocks: Blocks) -> bool:
        X = _compute_features(self.pipeline, blocks)
        if X.shape[1] != self.lineage.shape[0]:
            return False
        base_scores, terms = self._decompose_scores(X)
        actual = self._convert_scores(base_scores + terms.sum(axis=2))
        expected = predict_learner(self.pipeline[-1], X, self.class_count).reshape(actual.shape)
        return np.allclose(actual, expected, rtol=1e-5, atol=1e-4 * np.ptp(expected))

    def _decompose_scores(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `[rows, scores]` base scores and the `[rows, scores, features]` terms."""
        learner = unwrap_estimator(self.pipeline[-1])
        if isinstance(learner, Linear):
            base_scores = self.feature_means @ learner.coef_ + learner.intercept_
            terms = (X - self.feature_means)[:, None] * learner.coef_.T
            return np.tile(base_scores, (len(X), 1)), terms
        values = learner.booster_.predict(
            X, num_iteration=learner.rounds_, pred_contrib=True, num_threads=1
        ).reshape(len(X), -1, X.shape[1] + 1)
        if learner.n_outputs_ == 2:  # The one score is the log-odds of the second class.
            values = np.concatenate([np.zeros_like(values), values], axis=1)
        return values[:, :, -1], values[:, :, :-1]

    def _convert_scores(self, scores: np.ndarray) -> np.ndarray:
        """Map scores to `[rows, classes]` probabilities or `[rows, 1]` values."""
        wrapper = self.pipeline[-1]
        learner = unwrap_estimator(wrapper)
        outputs = get_objective(learner.objective).apply_inverse_link(scores)
        if self.class_count:
            return pad_missing_classes(outputs, learner, self.class_count)
        values = learner._to_predictions(outputs)[:, None]
        if isinstance(wrapper, LogTarget):
            return np.exp(values.clip(wrapper.low_, wrapper.high_)) - wrapper.shift_
        return values

    def _compute_slopes(
        self, base_scores: np.ndarray, changes: np.ndarray, outputs: np.ndarray
    ) -> np.ndarray:
        """Return the `[rows, outputs, scores]` mean gradient on the path from the base scores."""
        if not self.class_count:
            changes = np.where(np.abs(changes) < 1e-6, 1e-6, changes)
            end, start = map(self._convert_scores, (base_scores + changes, base_scores))
            return ((end - start) / changes)[:, None]
        classes: Any = self.pipeline[-1].classes_
        is_output, slopes = outputs[:, :, None] == classes, np.zeros(1)
        for point in PATH_POINTS:
            probabilities = self._convert_scores(base_scores + point * changes)
            selected = np.take_along_axis(probabilities, outputs, axis=1)[:, :, None]
            slopes = slopes + selected * (is_output - probabilities[:, None, classes])
        return slopes / len(PATH_POINTS)


def create_exact_explainers(
    weight: float, pipelines: list[Pipeline], reference: Blocks, class_count: int
) -> list[ExactExplainer]:
    """Create explainers for the fold models of one member, or none if it has no exact method."""
    learner = unwrap_estimator(pipelines[0][-1])
    if isinstance(learner, LightGBM):
        booster = learner.booster_
        leaf_count = 1 + booster.feature_importance("split").sum() / booster.num_trees()
        if leaf_count > MAX_LEAVES:
            return []
        pipelines = pipelines[: max(1, round(LEAF_BUDGET / leaf_count))]
    elif not isinstance(learner, Linear):
        return []
    explainers = []
    for pipeline in pipelines:
        if (lineage := trace_features(pipeline, reference)) is None:
            return []
        means = _compute_features(pipeline, reference).mean(axis=0, dtype=float)
        explainer = ExactExplainer(weight / len(pipelines), pipeline, lineage, means, class_count)
        if not explainer.reproduces_predictions(take_rows(reference, slice(4))):
            return []
        explainers.append(explainer)
    return explainers


def _compute_features(pipeline: Pipeline, blocks: Blocks) -> np.ndarray:
    plan = InferencePlan([(1.0, pipeline)])
    [(_, features)] = plan.iter_features(blocks, apply_transformer, concatenate_columns)
    return as_dense(features)

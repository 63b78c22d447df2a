"""A weighted mean of pipelines, each trained once a fold."""

from copy import copy
from dataclasses import dataclass
from itertools import cycle, islice
from math import ceil
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from pipeseer.data.blocks import Blocks, count_rows, take_rows
from pipeseer.data.dataset import parse_sample_weight
from pipeseer.data.labels import encode_groups, encode_labels, get_labeled_mask, to_label_array
from pipeseer.data.multi_target import combine_targets
from pipeseer.data.table import Table
from pipeseer.data.target import parse_numeric_target
from pipeseer.evaluation.fold_trainer import FoldData, FoldTrainer
from pipeseer.evaluation.splitting import SplitPlan, subsample_indices
from pipeseer.evaluation.trend import Trend, fit_trend
from pipeseer.model.inference import InferencePlan, map_row_chunks
from pipeseer.runtime.resources import resolve_n_jobs
from pipeseer.runtime.threads import create_thread_pool, limit_blas_threads
from pipeseer.space.applying import offset_seeds
from pipeseer.tasks.objectives import get_objective


def calibrate_probabilities(
    probabilities: np.ndarray, inverse_temperature: float, smoothing: float
) -> np.ndarray:
    powers = (probabilities + smoothing) ** inverse_temperature
    return powers / powers.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class EnsembleMember:
    """An unfitted pipeline, its weight, and the size of its training sample if it has one."""

    weight: float
    pipeline: Pipeline
    max_rows: int | None = None

    def train(
        self, fold: int, splits: SplitPlan, blocks: Blocks, y: np.ndarray, weight: Any
    ) -> tuple[Pipeline, float]:
        """Return the fitted pipeline for one of the splits, and the CPU seconds that it took."""
        pipeline = clone(self.pipeline)
        rows = subsample_indices(splits.train_indices[fold], self.max_rows)

        def load_data() -> FoldData:
            features = pipeline[:-1].fit_transform(
                take_rows(blocks, rows, keep_sparse=True), y[rows]
            )
            return FoldData(features, y[rows], None if weight is None else weight[rows])

        trainer = FoldTrainer(offset_seeds(pipeline[-1], fold), load_data)
        with np.errstate(all="ignore"):
            while trainer.advance():
                trainer.save_best_iteration()
        return pipeline, trainer.cpu_seconds


@dataclass(frozen=True)
class QuantileModel:
    """Predicts each of `levels` as a non-negative linear combination of some predictions.

    Attributes
    ----------
    ensembles : list of WeightedEnsemble
        Each is trained for one level, and shares the encoder and the splits of the main ensemble.
    coefficients : one row for each level, and one column for the main ensemble and each other.
    offsets : one for each level.
    min_value : a lower bound on the quantiles.
    """

    levels: list[float]
    ensembles: list[Any]
    coefficients: list[list[float]]
    offsets: list[float]
    min_value: float | None = None

    def combine(self, predictions: np.ndarray) -> np.ndarray:
        """Map `[rows, 1 + ensembles]` predictions to `[rows, levels]` quantiles, in order."""
        quantiles = np.sort(predictions @ np.transpose(self.coefficients) + self.offsets, axis=1)
        return quantiles if self.min_value is None else np.maximum(quantiles, self.min_value)


class WeightedEnsemble(BaseEstimator):
    """Predicts from a raw table.

    Parameters
    ----------
    encoder : TableEncoder
        Converts the table to the blocks that the pipelines read.
    members : list of EnsembleMember
    splitter : FoldSplitter
        Each member is trained once for each of its splits.
    objective : str
        The name of the objective, which defines the task and how predictions are averaged.
    inverse_temperature, probability_smoothing : float
        Probabilities are increased by the smoothing, and raised to the inverse temperature.
    decision_weights : list of float or None
        If given, the predicted class has the largest product of probability and weight.
    min_prediction : float or None
        A lower bound on predicted values.
    trend : Trend or None
        A linear trend in time, which the members' targets and outputs exclude.
    offset : float
        Added to predicted values. It calibrates a quantile.
    model_budget : int or None
        A member predicts with at most `ceil(weight * model_budget)` of its fold models.
    quantile_model : QuantileModel or None
        The source of `predict_quantiles`.
    n_jobs : int or None
        The number of threads for prediction. None and -1 use all cores.

    Attributes
    ----------
    models_ : for each member, its fitted pipeline for each split.
    predictor_indices_ : the splits whose pipelines predict new rows.
    """

    def __init__(
        self,
        encoder: Any,
        members: list[EnsembleMember],
        splitter: Any,
        objective: str,
        inverse_temperature: float = 1.0,
        probability_smoothing: float = 0.0,
        decision_weights: list[float] | None = None,
        min_prediction: float | None = None,
        trend: Trend | None = None,
        offset: float = 0.0,
        model_budget: int | None = None,
        quantile_model: QuantileModel | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.encoder = encoder
        self.members = members
        self.splitter = splitter
        self.objective = objective
        self.inverse_temperature = inverse_temperature
        self.probability_smoothing = probability_smoothing
        self.decision_weights = decision_weights
        self.min_prediction = min_prediction
        self.trend = trend
        self.offset = offset
        self.model_budget = model_budget
        self.quantile_model = quantile_model
        self.n_jobs = n_jobs

    @property
    def is_classifier(self) -> bool:
        return get_objective(self.objective).is_classification

    @property
    def class_count(self) -> int:
        return len(self.classes_) if self.is_classifier else 0

    @property
    def quantile_ensembles(self) -> list[WeightedEnsemble]:
        return [] if self.quantile_model is None else self.quantile_model.ensembles

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        fit_ensembles([self], X, [y], sample_weight, groups)
        return self

    def encode_target(self, y: Any, weight: Any) -> tuple[np.ndarray, Any, np.ndarray]:
        """Return the mask of the usable rows, the classes, and the targets of those rows."""
        y = y if self.is_classifier else parse_numeric_target(y, self.encoder.target_schema)
        mask = get_labeled_mask(y, weight)
        classes, targets = encode_labels(y, mask) if self.is_classifier else (None, y[mask])
        return mask, classes, targets

    def fit_blocks(
        self,
        encoder: Any,
        classes: Any,
        blocks: Blocks,
        y: np.ndarray,
        weight: Any,
        splits: SplitPlan,
    ) -> Self:
        for ensemble in self.quantile_ensembles:
            models = ensemble.set_params(n_jobs=self.n_jobs)._train(blocks, y, weight, splits)
            ensemble.set_fitted_state(None, None, splits, models)
        models = self._train(blocks, y, weight, splits)
        return self.set_fitted_state(encoder, classes, splits, models)

    def _train(
        self, blocks: Blocks, y: np.ndarray, weight: Any, splits: SplitPlan
    ) -> list[list[Pipeline]]:
        with limit_blas_threads(), create_thread_pool(resolve_n_jobs(self.n_jobs)) as threads:
            folds = range(splits.model_count)
            trend = self.trend
            if trend is not None:  # The slopes are fitted on these rows.
                trend = self.trend = fit_trend(
                    blocks, y, weight, splits, trend.block_name, trend.column_index, trend.objective
                )
            targets = [y if trend is None else y - trend.predict(blocks, [i]) for i in folds]
            futures = [
                [
                    threads.submit(member.train, fold, splits, blocks, targets[fold], weight)
                    for fold in folds
                ]
                for member in self.members
            ]
            return [[future.result()[0] for future in row] for row in futures]

    def set_fitted_state(
        self, encoder: Any, classes: Any, splits: SplitPlan, models: list[list[Pipeline]]
    ) -> Self:
        """Become fitted from parts that are already trained."""
        self.encoder_, self.classes_, self.models_ = encoder, classes, models
        self.predictor_indices_ = splits.predictor_indices
        return self

    @available_if(lambda self: self.is_classifier)
    def predict_proba(self, X: Any) -> np.ndarray:
        return self.predict_blocks(self.encoder_.transform(X))

    def predict(self, X: Any) -> np.ndarray:
        predictions = self.predict_blocks(self.encoder_.transform(X))
        return (
            self.classes_[self.select_classes(predictions)] if self.is_classifier else predictions
        )

    def predict_quantiles(self, X: Any) -> np.ndarray:
        if self.quantile_model is None:
            raise ValueError(
                "The model was fitted without quantiles. Fit it with quantiles=[0.1, 0.5, 0.9], "
                "for example, or call predict_interval."
            )
        return self.quantile_model.combine(self.stack_predictions(self.encoder_.transform(X)))

    def stack_predictions(self, blocks: Blocks) -> np.ndarray:
        """Return the predictions of this ensemble and of its quantile ensembles, as columns."""
        for ensemble in self.quantile_ensembles:
            ensemble.n_jobs = self.n_jobs
        return np.column_stack([e.predict_blocks(blocks) for e in (self, *self.quantile_ensembles)])

    def select_classes(self, probabilities: np.ndarray) -> np.ndarray:
        weights = self.decision_weights
        return (probabilities if weights is None else probabilities * weights).argmax(axis=1)

    def predict_blocks(self, blocks: Blocks, folds: list[int] | None = None) -> np.ndarray:
        """Return probabilities or values from the models of `folds`, by default the predictors."""
        class_count, objective = self.class_count, get_objective(self.objective)
        if not count_rows(blocks):
            return np.empty((0, class_count) if class_count else 0)
        plan = self.build_plan(folds)

        @np.errstate(over="ignore")  # The transformers clip values that are far out of range.
        def predict_chunk(chunk: Blocks) -> np.ndarray:
            predictions = objective.aggregate(plan.iter_outputs(chunk, class_count))
            if self.trend is not None:
                predictions += self.trend.predict(chunk, folds or self.predictor_indices_)
            return self.postprocess(predictions)

        return map_row_chunks(predict_chunk, blocks, self.n_jobs)

    def build_plan(self, folds: list[int] | None = None) -> InferencePlan:
        """Build the plan for the models of `folds`, by default those of `select_folds`."""
        member_folds = self.select_folds() if folds is None else [folds] * len(self.members)
        members = list(zip(self.members, self.models_, member_folds, strict=True))
        return InferencePlan(
            (member.weight / len(selected), models[fold])
            for fold in folds or self.predictor_indices_
            for member, models, selected in members
            if fold in selected
        )

    def select_folds(self) -> list[list[int]]:
        """Return, for each member, the splits whose models predict new rows.

        The variance that a member adds is proportional to its squared weight, so a member with a
        small weight needs few models. Members take the splits in rotation, so all rows are used.
        """
        splits = self.predictor_indices_
        rotation, budget = cycle(splits), self.model_budget
        counts = (len(splits) if budget is None else ceil(budget * m.weight) for m in self.members)
        return [sorted(islice(rotation, min(count, len(splits)))) for count in counts]

    def postprocess(self, predictions: np.ndarray) -> np.ndarray:
        """Calibrate the aggregated probabilities, or shift and bound the aggregated values."""
        if self.is_classifier:
            smoothing = self.probability_smoothing
            return calibrate_probabilities(predictions, self.inverse_temperature, smoothing)
        predictions, bound = predictions + self.offset, self.min_prediction
        return predictions if bound is None else np.maximum(predictions, bound)


def fit_ensembles(
    ensembles: list[WeightedEnsemble],
    X: Any,
    targets: list[Any],
    sample_weight: Any,
    groups: Any,
) -> None:
    """Fit each ensemble to its target, on one encoding of `X` and one set of folds."""
    table, encoder = Table(X), clone(ensembles[0].encoder)
    weight = (
        None if sample_weight is None else parse_sample_weight(X, sample_weight, table.row_count)
    )
    encoded = [item.encode_target(y, weight) for item, y in zip(ensembles, targets, strict=True)]
    row_mask, strata = combine_targets([item[0] for item in encoded], [item[2] for item in encoded])
    table.select_rows(row_mask)
    blocks = encoder.fit_transform(table)
    codes = None if groups is None else encode_groups(to_label_array(groups).ravel()[row_mask])[0]
    splits = clone(ensembles[0].splitter).split(blocks, strata, codes, row_mask, X)
    for ensemble, (mask, classes, y) in zip(ensembles, encoded, strict=True):
        rows = mask[row_mask]
        ensemble.fit_blocks(
            copy(encoder).set_params(target_schema=ensemble.encoder.target_schema),
            classes,
            blocks if rows.all() else take_rows(blocks, np.flatnonzero(rows), keep_sparse=True),
            y,
            None if weight is None else weight[mask],
            splits.restrict(rows, y),
        )

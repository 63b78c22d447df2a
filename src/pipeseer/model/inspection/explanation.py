"""Each column's contribution to each prediction, as Shapley values."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from pipeseer.data.blocks import BLOCK_NAMES, Blocks, count_rows
from pipeseer.evaluation.trend import Trend
from pipeseer.model.fit_summary import ValidationSample
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.inference import map_row_chunks
from pipeseer.model.inspection.exact_explainer import create_exact_explainers
from pipeseer.model.inspection.importance import get_importance
from pipeseer.model.inspection.permutation_explainer import PermutationExplainer
from pipeseer.model.inspection.perturbation import get_column_positions
from pipeseer.runtime.threads import limit_blas_threads

REFERENCE_ROWS = 40
MAX_SINGLE_COLUMNS, MAX_COLUMN_GROUPS = 64, 32

_CACHE: WeakKeyDictionary[ValidationSample, _EnsembleExplainer] = WeakKeyDictionary()


def explain_predictions(model: FittedModel, X: Any, top_k: int | None = None) -> pd.DataFrame:
    """Return `baseline` and each training column's contribution, or the `top_k` reason codes.

    With more than two classes, `explained_class` comes first. It is categorical, so that a sum
    over numeric columns does not include integer labels.
    """
    is_count = isinstance(top_k, Integral) and not isinstance(top_k, bool) and int(top_k) > 0
    if top_k is not None and not is_count:
        raise ValueError(f"top_k must be a positive integer or None; got {top_k!r}.")
    ensemble, sample = model.ensemble, model.summary.held_out
    names = [column.name for column in model.findings.columns]
    blocks, positions = ensemble.encoder_.transform(X), get_column_positions(ensemble)
    predictions = ensemble.predict_blocks(blocks)
    outputs = np.full(len(predictions), model.metric.positive or 0)
    if ensemble.class_count > 2:
        outputs = ensemble.select_classes(predictions)
    if ensemble.is_classifier:
        predictions = predictions[np.arange(len(outputs)), outputs]

    baseline, contributions = predictions, np.zeros((len(outputs), len(names)))
    if len(positions) and len(outputs):
        if sample not in _CACHE:
            _CACHE[sample] = _EnsembleExplainer(model)
        explain_chunk = _CACHE[sample].explain
        values = map_row_chunks(
            explain_chunk, blocks | {"outputs": outputs[:, None]}, ensemble.n_jobs
        )
        means = np.average(sample.predictions.astype(float), axis=0, weights=sample.weight)
        baseline = np.atleast_1d(means)[outputs]
        # The explainers cover neither calibration nor every fold model. The residual is
        # distributed in proportion to the size of the contributions.
        residuals, totals = predictions - baseline - values.sum(axis=1), np.abs(values).sum(axis=1)
        values += np.abs(values) * (residuals / np.where(totals > 0, totals, 1))[:, None]
        baseline, contributions[:, positions] = np.where(totals > 0, baseline, predictions), values

    if top_k is None:
        frame = pd.DataFrame(contributions, columns=names, copy=False)
        frame.insert(0, _make_unique_name("baseline", names), baseline)
    else:
        frame = _select_reasons(contributions, names, top_k, is_signed=ensemble.is_classifier)
    if ensemble.class_count > 2:
        labels = pd.Categorical.from_codes(outputs, ensemble.classes_)
        frame.insert(0, _make_unique_name("explained_class", list(frame)), labels)
    return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame


def _make_unique_name(name: str, taken: Sequence[str]) -> str:
    return _make_unique_name(f"_{name}", taken) if name in taken else name


def _select_reasons(
    contributions: np.ndarray, names: list[str], top_k: int, *, is_signed: bool
) -> pd.DataFrame:
    """Rank each row's nonzero contributions by value if `is_signed`, and else by magnitude."""
    contributions = np.where(contributions == 0, np.nan, contributions)
    order = np.argsort(
        -(contributions if is_signed else np.abs(contributions)), axis=1, stable=True
    )
    columns: dict[str, Any] = {}
    for rank, indices in enumerate(order.T[:top_k], 1):
        values = contributions[np.arange(len(indices)), indices]
        reasons = pd.array(names, "str").take(
            np.where(np.isnan(values), -1, indices), allow_fill=True
        )
        columns |= {f"reason_{rank}": reasons, f"contribution_{rank}": values}
    return pd.DataFrame(columns)


@dataclass(frozen=True)
class _TrendExplainer:
    trend: Trend
    folds: list[int]

    def explain(self, blocks: Blocks, outputs: np.ndarray) -> np.ndarray:
        block_names = np.repeat(BLOCK_NAMES, [blocks[name].shape[1] for name in BLOCK_NAMES])
        column = np.flatnonzero(block_names == self.trend.block_name)[self.trend.column_index]
        contributions = np.zeros((*outputs.shape, len(block_names)))
        contributions[:, 0, column] = self.trend.predict(blocks, self.folds)
        return contributions


class _EnsembleExplainer:
    """Sums the members' contributions, centered so that each column's mean is zero."""

    def __init__(self, model: FittedModel) -> None:
        ensemble, distribution = model.ensemble, model.summary.held_out.get_distribution()
        reference = distribution.sample_stratified(REFERENCE_ROWS, np.random.default_rng(1))
        self.explainers: list[Any] = []
        sampled_indices = []
        with limit_blas_threads():
            for index, (member, folds) in enumerate(
                zip(ensemble.members, ensemble.select_folds(), strict=True)
            ):
                models = ensemble.models_[index]  # A student has one pipeline for all folds.
                pipelines = list(dict.fromkeys(models[fold] for fold in folds))
                exact = create_exact_explainers(
                    member.weight, pipelines, reference, ensemble.class_count
                )
                self.explainers += exact
                sampled_indices += [] if exact else [index]
            if sampled_indices:
                groups = _group_columns(model)
                self.explainers.append(
                    PermutationExplainer(ensemble, sampled_indices, groups, distribution)
                )
            if ensemble.trend is not None:
                self.explainers.append(_TrendExplainer(ensemble.trend, ensemble.predictor_indices_))
            outputs = np.tile(np.arange(ensemble.class_count or 1), (count_rows(reference), 1))
            self.means = self._sum_contributions(reference, outputs).mean(axis=0)

    def explain(self, chunk: Blocks) -> np.ndarray:
        """Return `[rows, columns]` contributions to the class indices in `chunk["outputs"]`."""
        outputs = chunk.pop("outputs")
        return self._sum_contributions(chunk, outputs)[:, 0] - self.means[outputs[:, 0]]

    @np.errstate(over="ignore")
    def _sum_contributions(self, blocks: Blocks, outputs: np.ndarray) -> Any:
        return sum(explainer.explain(blocks, outputs) for explainer in self.explainers)


def _group_columns(model: FittedModel) -> np.ndarray:
    """Assign each block column to a group. Only the less important of many columns share one."""
    positions = get_column_positions(model.ensemble)
    if len(positions) <= MAX_SINGLE_COLUMNS + MAX_COLUMN_GROUPS:
        return np.arange(len(positions))
    importance = np.abs(get_importance(model).loss_increases[positions])
    ranks = np.argsort(-importance, stable=True).argsort()
    groups = (ranks - MAX_SINGLE_COLUMNS) * MAX_COLUMN_GROUPS // (len(ranks) - MAX_SINGLE_COLUMNS)
    return np.where(ranks < MAX_SINGLE_COLUMNS, ranks, MAX_SINGLE_COLUMNS + groups)

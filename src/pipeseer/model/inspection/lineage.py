"""Trace each feature of a fitted pipeline back to the columns that it is computed from."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from pipeseer.data.blocks import BLOCK_NAMES, Blocks
from pipeseer.model.inference import InferencePlan
from pipeseer.space.primitives import categorical, numeric
from pipeseer.space.primitives.date_parts import DateParts
from pipeseer.space.primitives.monotonic import ColumnMasker, MonotonicFeatures
from pipeseer.space.primitives.ngrams import NGramVectorizer
from pipeseer.space.primitives.pairs import ArithmeticFeatures, UnivariateSelector
from pipeseer.space.primitives.selectors import ColumnSelector


def _trace_one_hot(step: categorical.TopOneHotEncoder, inputs: np.ndarray) -> np.ndarray:
    return step.offsets_.searchsorted(np.argsort(step.table_)[: step.width_], "right") - 1


def _trace_pairs(step: Any, inputs: np.ndarray) -> np.ndarray:
    return np.array([np.r_[inputs, step.left_], np.r_[inputs, step.right_]])


def _trace_date_parts(step: DateParts, inputs: np.ndarray) -> np.ndarray:
    parts, differenced = np.tile(inputs, 5), inputs[:6]
    return np.array([np.r_[parts, differenced[:-1]], np.r_[parts, differenced[1:]]])


# Each maps a transformer and its input indices to the input of each output, or to two such rows.
_TRACERS: dict[type, Callable[[Any, np.ndarray], np.ndarray]] = {
    numeric.ArcsinhScaler: lambda _, inputs: inputs,
    numeric.ClippedStandardScaler: lambda _, inputs: inputs,
    numeric.IntegerCategorizer: lambda step, _: step.columns_,
    numeric.LinearSplines: lambda step, _: step.source_,
    numeric.MedianImputer: lambda step, inputs: np.r_[inputs, step.indicator_columns_],
    numeric.QuantileBinner: lambda _, inputs: inputs,
    numeric.QuantileNormalizer: lambda _, inputs: inputs,
    categorical.CategoryCrosses: _trace_pairs,
    categorical.FrequencyEncoder: lambda _, inputs: inputs,
    categorical.OutOfFoldTargetEncoder: lambda step, inputs: inputs.repeat(step.table_.shape[1]),
    categorical.TopOneHotEncoder: _trace_one_hot,
    ArithmeticFeatures: _trace_pairs,
    ColumnMasker: lambda _, inputs: inputs,
    MonotonicFeatures: lambda step, _: np.r_[step.columns, step.source_],
    DateParts: _trace_date_parts,
    NGramVectorizer: lambda step, inputs: inputs.repeat(list(map(len, step.idf_))),
    UnivariateSelector: lambda step, _: step.columns_,
}


def trace_features(pipeline: Pipeline, blocks: Blocks) -> sparse.csr_array | None:
    """Return a `[features, block columns]` matrix whose rows sum to 1, or None if it is unknown.

    A feature of two columns is attributed to both equally. `blocks` only supplies their widths.
    """
    plan = InferencePlan([(1.0, pipeline)])
    steps = [node.transformer for node in plan.nodes if node.transformer is not None]
    if not all(type(step) in _TRACERS or type(step) is ColumnSelector for step in steps):
        return None
    block_names = np.repeat(BLOCK_NAMES, [blocks[name].shape[1] for name in BLOCK_NAMES])

    def trace_step(step: Any, lineage: sparse.csr_array) -> sparse.csr_array:
        if isinstance(step, ColumnSelector):
            is_selected = (block_names == step.column_type) | (step.column_type == "columns")
            return lineage[np.flatnonzero(is_selected)]
        sources = np.atleast_2d(_TRACERS[type(step)](step, np.arange(lineage.shape[0])))
        return (lineage[sources[0]] + lineage[sources[-1]]) / 2

    identity = sparse.eye_array(len(block_names), format="csr")
    [(_, lineage)] = plan.iter_features(identity, trace_step, lambda x: sparse.vstack(x, "csr"))
    return lineage

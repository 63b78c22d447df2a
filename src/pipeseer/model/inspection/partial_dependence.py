"""Partial dependence: the mean prediction as one column is set to each of several values."""

from dataclasses import dataclass

import numpy as np

from pipeseer.data.blocks import (
    BLOCK_NAMES,
    FIRST_CATEGORY_CODE,
    MISSING_CODE,
    UNSEEN_CODE,
    take_rows,
)
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.inspection.perturbation import iter_timed_batches, predict_by_fold

ROW_COUNT, MAX_GRID_POINTS, MAX_CATEGORIES = 64, 15, 8
CPU_SECONDS = 0.25  # Per column.


@dataclass(frozen=True)
class PartialDependence:
    """`values` are numbers in the original units, `datetime64` or labels, by `block_name`.

    `outputs` is `[values, classes]`, or `[values, 1]` for regression.
    """

    block_name: str
    values: np.ndarray
    outputs: np.ndarray


def compute_partial_dependence(model: FittedModel, position: int) -> PartialDependence | None:
    """Return None for free text, and for a column with fewer than two values to compare.

    The grid comes from the feature distribution, so it holds no rare training value.
    """
    ensemble, distribution = model.ensemble, model.summary.held_out.get_distribution()
    name, index, schema = next(
        (name, index, schema)
        for name in BLOCK_NAMES
        for index, schema in enumerate(ensemble.encoder_.get_block_columns(name))
        if schema.position == position
    )
    if name == "texts":
        return None
    marginal = distribution.get_marginal(name, index)
    if name == "categories":
        codes, counts = np.unique(marginal[marginal != UNSEEN_CODE], return_counts=True)
        grid = codes[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]]
        labels = dict(enumerate(ensemble.encoder_.categories_[index], FIRST_CATEGORY_CODE))
        values = np.array([labels[code] if code != MISSING_CODE else "(missing)" for code in grid])
    else:
        grid = np.unique(observed := marginal[~np.isnan(marginal)])
        if len(grid) > MAX_GRID_POINTS:
            quantiles = np.linspace(0.02, 0.98, MAX_GRID_POINTS)
            grid = np.unique(np.quantile(observed, quantiles, method="nearest"))
        values = grid.astype(float) / schema.scale + schema.offset
        values = values.astype("datetime64[s]") if name == "dates" else values
    if len(grid) < 2:
        return None

    background = distribution.sample_stratified(ROW_COUNT, np.random.default_rng(0))
    folds, outputs = np.resize(ensemble.predictor_indices_, ROW_COUNT), []
    for batch in iter_timed_batches(ROW_COUNT, CPU_SECONDS):
        rows = np.repeat(batch, len(grid))
        blocks = take_rows(background, rows)
        blocks[name][:, index] = np.tile(grid, len(batch))
        predictions = predict_by_fold(ensemble, blocks, folds[rows])
        outputs.append(predictions.reshape(len(batch), len(grid), -1))
    return PartialDependence(name, values, np.concatenate(outputs).mean(axis=0))

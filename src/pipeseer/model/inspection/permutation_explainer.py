"""Shapley values of any ensemble, estimated from antithetic permutations of the columns.

Each permutation turns a background row into the explained row, one group of columns at a time, and
attributes each change in the prediction to that group. Also using the reverse order makes the
estimate exact for interactions of two columns. All rows get the same permutations.
"""

from typing import Any

import numpy as np
import pandas as pd

from pipeseer.data.blocks import BLOCK_NAMES, Blocks, count_rows, take_rows
from pipeseer.model.ensemble import WeightedEnsemble
from pipeseer.model.feature_distribution import FeatureDistribution
from pipeseer.model.inference import InferencePlan
from pipeseer.model.inspection.perturbation import iter_batches, mix_blocks

PREDICTIONS_PER_ROW = 160
MAX_BACKGROUND_ROWS = 5


class PermutationExplainer:
    """Explains the weighted sum of some members. Each permutation uses the models of one fold.

    Parameters
    ----------
    ensemble : WeightedEnsemble
    member_indices : list of int
        The members to explain.
    groups : ndarray of shape (n_columns,)
        The group index of each block column. A group's contribution is divided equally among those
        of its columns that differ from the background row.
    distribution : FeatureDistribution
        The source of the background rows.
    """

    def __init__(
        self,
        ensemble: WeightedEnsemble,
        member_indices: list[int],
        groups: np.ndarray,
        distribution: FeatureDistribution,
    ) -> None:
        rng, group_count = np.random.default_rng(0), groups.max() + 1
        size = int(np.clip(PREDICTIONS_PER_ROW // (2 * group_count), 1, MAX_BACKGROUND_ROWS))
        ranks = np.array([rng.permutation(group_count) for _ in range(size)])[:, groups]
        self.column_steps = np.concatenate([ranks, group_count - 1 - ranks])
        background = distribution.sample_stratified(size, rng)
        self.background = take_rows(background, np.tile(np.arange(size), 2))
        self.class_count = ensemble.class_count
        self.plans = [
            InferencePlan(
                (ensemble.members[i].weight, ensemble.models_[i][fold]) for i in member_indices
            )
            for fold in np.resize(ensemble.predictor_indices_, 2 * size)
        ]

    def explain(self, blocks: Blocks, outputs: np.ndarray) -> np.ndarray:
        """Return `[rows, outputs, columns]` contributions for `[rows, outputs]` class indices."""
        indices = range(len(self.plans))
        total: Any = sum(self._explain_permutation(i, blocks, outputs) for i in indices)
        return total / len(indices)

    def _explain_permutation(self, index: int, blocks: Blocks, outputs: np.ndarray) -> np.ndarray:
        column_steps, background = (
            self.column_steps[index],
            take_rows(self.background, slice(index, index + 1)),
        )
        differs = np.hstack([_find_differences(blocks[n], background[n]) for n in BLOCK_NAMES])
        changed_counts = np.zeros((count_rows(blocks), column_steps.max() + 1), int)
        changed_rows, changed_columns = np.nonzero(differs)
        np.add.at(changed_counts, (changed_rows, column_steps[changed_columns]), 1)
        rows, steps = np.nonzero(changed_counts)  # A step that changes no cell is skipped.
        after = np.empty((len(rows), outputs.shape[1]))
        for batch in iter_batches(len(rows), 8 * (len(column_steps) + self.class_count)):
            mask = column_steps <= steps[batch, None]
            predictions = self._predict(
                index, mix_blocks(background, take_rows(blocks, rows[batch]), mask)
            )
            after[batch] = np.take_along_axis(predictions, outputs[rows[batch]], axis=1)
        is_first = np.diff(rows, prepend=-1)[:, None] > 0
        start = self._predict(index, background)[0, outputs[rows]]
        changes = after - np.where(is_first, start, np.roll(after, 1, axis=0))
        by_step = np.zeros((*outputs.shape, changed_counts.shape[1]))
        by_step[rows, :, steps] = changes / changed_counts[rows, steps, None]
        return by_step[:, :, column_steps] * differs[:, None]

    def _predict(self, index: int, blocks: Blocks) -> np.ndarray:
        terms = self.plans[index].iter_outputs(blocks, self.class_count)
        total = sum(np.float64(weight) * predictions for weight, predictions in terms)
        return np.reshape(total, (count_rows(blocks), -1))


def _find_differences(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left != right) & ~(pd.isna(left) & pd.isna(right))

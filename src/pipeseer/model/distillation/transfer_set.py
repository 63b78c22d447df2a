"""The rows on which a student learns from its teacher."""

import numpy as np

from pipeseer.data.blocks import (
    BLOCK_NAMES,
    FIRST_CATEGORY_CODE,
    UNSEEN_CODE,
    Blocks,
    count_rows,
    take_rows,
)
from pipeseer.model.feature_distribution import group_similar_rows, split_frequent_words
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.inspection.perturbation import mix_blocks

MAX_AUGMENTED_ROWS = 20_000  # More real rows than this are used as they are.
MAX_SWAP_PROBABILITY = 0.5


class TransferSampler:
    """Draws synthetic rows, and real rows with some cells swapped for those of similar rows.

    The real rows are `extra_rows`, and the validation sample of a model that has not been saved.
    """

    def __init__(self, model: FittedModel, extra_rows: Blocks | None = None) -> None:
        sample = model.summary.held_out
        self.distribution, self.rng = sample.get_distribution(), np.random.default_rng(0)
        self.category_counts = list(map(len, model.ensemble.encoder_.categories_))
        parts = [part for part in (sample.blocks, extra_rows) if part and count_rows(part)]
        self.real = concatenate_rows(parts) if parts else None
        self.groups = None
        if self.real is not None:
            for column in self.real["texts"].T:
                column[:] = [" ".join(words) for words in split_frequent_words(column)]
            if (row_count := count_rows(self.real)) <= MAX_AUGMENTED_ROWS:
                self.groups = group_similar_rows(self.real, np.zeros(row_count))

    def sample_synthetic(self, row_count: int) -> Blocks:
        """Where the distribution has a rare category, draw one of those that it lacks."""
        blocks = self.distribution.sample(row_count, self.rng)
        for index, codes in enumerate(blocks["categories"].T):
            all_codes = FIRST_CATEGORY_CODE + np.arange(self.category_counts[index])
            rare = np.setdiff1d(all_codes, self.distribution.get_marginal("categories", index))
            is_rare = codes == UNSEEN_CODE
            codes[is_rare] = self.rng.choice(np.r_[rare, UNSEEN_CODE], is_rare.sum())
        return blocks

    def sample(self, row_count: int) -> Blocks:
        if self.real is None:
            return self.sample_synthetic(row_count)
        count, rng = row_count * 3 // 4, self.rng
        if self.groups is None:
            real = take_rows(self.real, rng.choice(count_rows(self.real), count))
        else:
            groups = self.groups[rng.integers(len(self.groups), size=count)]
            rows, donors = rng.permuted(groups, axis=1)[:, [0, -1]].T
            column_count = sum(block.shape[1] for block in self.real.values())
            probabilities = rng.uniform(0, MAX_SWAP_PROBABILITY, (count, 1))
            mask = rng.random((count, column_count), np.float32) < probabilities
            real = mix_blocks(take_rows(self.real, rows), take_rows(self.real, donors), mask)
        return concatenate_rows([real, self.sample_synthetic(row_count - count)])


def concatenate_rows(parts: list[Blocks]) -> Blocks:
    return {name: np.concatenate([np.asarray(p[name]) for p in parts]) for name in BLOCK_NAMES}

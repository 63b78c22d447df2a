"""Build the portfolio, a fixed order of pipelines, by replaying the recorded runs of a pool."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from pipeseer.provenance.store import Store
from pipeseer.search.applicability import specialize_pipeline
from pipeseer.search.fidelity import remove_fidelity
from pipeseer.search.portfolio import get_dataset_tags
from pipeseer.search.slicing.gram import compute_gram_errors
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.registry import BUILTIN_PRIMITIVES, PRIMITIVE_VERSIONS
from pipeseer.training.replay import Replay, select_replay_weights

BUDGETS = np.array([1.0, 2.0, 3.0, 5.0, 8.0, 12.0])  # CPU seconds.
BUDGET_FACTORS = (1, 4, 16, 256)  # The next applies when no pipeline gains within the budgets.
LOG_RATIO_BOUNDS = (-0.15, 0.4)  # Clipping limits the influence of a single dataset.
MIN_GAIN = 5e-5
MAX_PIPELINES = 28
MIN_FAMILIES = 8  # For a combination of tags to get its own order.
FOLD_COUNT = 5
SHUFFLE_COUNT = 10

type Tags = tuple[str, ...]
type Orders = dict[Tags, list[int]]
"""Pool indices for the datasets that have these tags. The key `()` is the default."""

SINGLE_ORDER = "one order"
VARIANTS: dict[str, list[Tags]] = {
    SINGLE_ORDER: [],
    "by target": [("classification",), ("regression",)],
    "by task": [("binary",), ("multiclass",), ("regression",)],
    "by size": [("small",), ("large",)],
    "by columns": [("numeric",), ("mixed",)],
    "by target and size": list(product(["classification", "regression"], ["small", "large"])),
}


@dataclass(frozen=True)
class PoolRuns:
    """The runs of a pool on many datasets. Arrays are indexed by dataset, then by pool index.

    Attributes
    ----------
    families, tags : ndarray
        The family and the set of tags of each dataset.
    run_indices : ndarray
        Equal for pool entries that specialize to the same pipeline on a dataset.
    seconds : ndarray
        CPU seconds; 0 where a pipeline is not applicable.
    is_usable, valid_gram, test_gram : ndarray
        As in `Replay`, in units of the test error of the whole pool's ensemble.
    error_offsets : ndarray
        Added to each error, so that ratios of negligible errors have little effect.
    exponents : ndarray
        Convert a ratio of squared errors to a ratio of losses.
    """

    families: np.ndarray
    tags: np.ndarray
    run_indices: np.ndarray
    seconds: np.ndarray
    is_usable: np.ndarray
    valid_gram: np.ndarray
    test_gram: np.ndarray
    error_offsets: np.ndarray
    exponents: np.ndarray

    @staticmethod
    def from_store(store: Store, pool: Sequence[PipelineSpec]) -> PoolRuns:
        """Load the collected datasets that have a current run of every pipeline in `pool`."""
        rows = []
        for table in store.rows(()).tables:
            if "test_rows" not in table.to_profile().statistics:  # Not recorded by `collect`.
                continue
            if row := _build_row(Replay.of(store, table.table_id, PRIMITIVE_VERSIONS), pool):
                rows.append((table.family_key, *row))
        if not rows:
            raise ValueError(
                f"no table in {store.path} has all the pool's runs: run `pipeseer collect` first"
            )
        return PoolRuns(*map(np.array, zip(*rows, strict=True)))

    def __getitem__(self, datasets: np.ndarray) -> PoolRuns:
        return PoolRuns(*(array[datasets] for array in vars(self).values()))

    def match_tags(self, tags: Tags) -> np.ndarray:
        return np.array([dataset_tags.issuperset(tags) for dataset_tags in self.tags], bool)

    def compute_dataset_weights(self) -> np.ndarray:
        """Return weights that give every family the same total."""
        _, family_indices, sizes = np.unique(self.families, return_inverse=True, return_counts=True)
        return 1 / sizes[family_indices] / len(sizes)

    def compute_log_ratios(self, subsets: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """Compare the ensemble of each row of pool indices with that of the whole pool.

        Returns log ratios of test losses, of shape `(datasets, subsets)`.
        """
        dataset_count, (subset_count, size) = len(self.families), subsets.shape
        pairs = (slice(None), subsets[:, :, None], subsets[:, None, :])
        allowed = (self.is_usable[:, subsets] & allowed).reshape(-1, size)
        weights = select_replay_weights(self.valid_gram[pairs].reshape(-1, size, size), allowed)
        errors = compute_gram_errors(np, self.test_gram[pairs].reshape(-1, size, size), weights)
        offsets = self.error_offsets[:, None]
        ratios = errors.reshape(dataset_count, subset_count) + offsets
        return np.clip(self.exponents[:, None] * np.log(ratios), *LOG_RATIO_BOUNDS)

    def compute_added_seconds(self, order: Sequence[int]) -> np.ndarray:
        """Return the cost of each pool entry, given that those in `order` have already run."""
        indices = self.run_indices
        is_repeated = (indices[:, :, None] == indices[:, None, list(order)]).any(axis=2)
        return np.where(is_repeated, 0, self.seconds)

    def evaluate_order(self, order: Sequence[int]) -> np.ndarray:
        """Return the `(datasets, budgets)` log ratios of the prefixes that fit each budget."""
        size = len(order)
        ratios = self.compute_log_ratios(np.tile(order, (size, 1)), np.tri(size, dtype=bool))
        ratios = np.pad(ratios, [(0, 0), (1, 0)], constant_values=LOG_RATIO_BOUNDS[1])
        costs = [self.compute_added_seconds(order[:i])[:, index] for i, index in enumerate(order)]
        finished_counts = (np.cumsum(costs, axis=0).T[:, :, None] <= BUDGETS).sum(axis=1)
        return np.take_along_axis(ratios, finished_counts, axis=1)


def build_order(
    runs: PoolRuns, pool: Sequence[PipelineSpec], budget_factors: Sequence[float] = BUDGET_FACTORS
) -> list[int]:
    """Greedily append the pipeline with the highest gain per fraction of the budgets used.

    A baseline learner comes first, because it gives a model soonest at any dataset size. Of
    pipelines that differ only in fidelity, one is selected, because the scheduler sets fidelity.
    """
    weights, base_pipelines = runs.compute_dataset_weights(), list(map(remove_fidelity, pool))
    order: list[int] = []
    elapsed, ratios = np.zeros(len(weights)), np.full(len(weights), LOG_RATIO_BOUNDS[1])
    for budgets in (factor * BUDGETS for factor in budget_factors):
        while len(order) < MAX_PIPELINES:
            if not (candidates := _list_candidates(order, base_pipelines, runs)):
                break
            subsets = np.array([[*order, index] for index in candidates])
            new_ratios = runs.compute_log_ratios(subsets, np.array(True))
            seconds = runs.compute_added_seconds(order)[:, candidates]
            remaining = (budgets - elapsed[:, None])[:, None, :]
            finish_rates = (seconds[:, :, None] <= remaining).mean(axis=2)
            gains = weights @ ((ratios[:, None] - new_ratios) * finish_rates)
            run_seconds, limits = seconds[:, :, None], remaining.clip(0)
            used_seconds = np.minimum(run_seconds, limits)
            costs = weights @ (used_seconds / budgets).mean(axis=2)
            if order and gains.max() < MIN_GAIN:
                break
            choice = int(np.where(gains < MIN_GAIN, 0, gains / (costs + 1e-9)).argmax())
            order.append(candidates[choice])
            elapsed, ratios = elapsed + seconds[:, choice], new_ratios[:, choice]
    return order


def build_orders(
    runs: PoolRuns,
    pool: Sequence[PipelineSpec],
    tag_sets: Sequence[Tags],
    budget_factors: Sequence[float] = BUDGET_FACTORS,
) -> Orders:
    """Build an order for each of `tag_sets` that is empty or matches `MIN_FAMILIES` families."""
    subsets = {tags: runs[runs.match_tags(tags)] for tags in tag_sets}
    return {
        tags: build_order(subset, pool, budget_factors)
        for tags, subset in subsets.items()
        if not tags or len(set(subset.families)) >= MIN_FAMILIES
    }


def validate_variants(runs: PoolRuns, pool: Sequence[PipelineSpec]) -> dict[str, np.ndarray]:
    """Cross-validate by family, and return each variant's `(families, budgets)` log ratios."""
    families, family_indices = np.unique(runs.families, return_inverse=True)
    if len(families) < 2:
        raise ValueError("validation needs tables of at least 2 families, but the store has 1")
    rng = np.random.default_rng(0)
    folds = (rng.permutation(len(families)) % FOLD_COUNT)[family_indices]
    ratios = {name: np.zeros((len(folds), len(BUDGETS))) for name in VARIANTS}
    for held_out in (folds == fold for fold in np.unique(folds)):
        train_runs, factors = runs[~held_out], BUDGET_FACTORS[:1]
        default_ratios = runs[held_out].evaluate_order(build_order(train_runs, pool, factors))
        for name, tag_sets in VARIANTS.items():
            ratios[name][held_out] = default_ratios
            for tags, order in build_orders(train_runs, pool, tag_sets, factors).items():
                if (datasets := held_out & runs.match_tags(tags)).any():
                    ratios[name][datasets] = runs[datasets].evaluate_order(order)
    shuffles = (rng.permutation(len(pool)).tolist() for _ in range(SHUFFLE_COUNT))
    ratios["random order"] = np.mean([runs.evaluate_order(order) for order in shuffles], axis=0)
    members = family_indices == np.arange(len(families))[:, None]
    sizes = members.sum(axis=1)[:, None]
    return {name: members @ values / sizes for name, values in ratios.items()}


def compare_variant(log_ratios: Mapping[str, np.ndarray], name: str) -> tuple[float, float]:
    """Return a variant's mean difference from `SINGLE_ORDER`, and its standard error."""
    differences = (log_ratios[name] - log_ratios[SINGLE_ORDER]).mean(axis=1)
    return float(differences.mean()), float(differences.std(ddof=1) / len(differences) ** 0.5)


def select_variant(log_ratios: Mapping[str, np.ndarray]) -> str:
    """Return `SINGLE_ORDER` unless a variant is better by more than one standard error."""
    return min(VARIANTS, key=lambda name: sum(compare_variant(log_ratios, name)))


def format_portfolio(orders: Orders, pool: Sequence[PipelineSpec]) -> str:
    """Format each order, followed by the rest of the pool for use under larger budgets."""
    sections = []
    for tags, order in sorted(orders.items()):
        pipelines = [*(pool[index] for index in order), *pool]
        lines = dict.fromkeys(str(remove_fidelity(pipeline)) for pipeline in pipelines)
        sections.append("\n".join([*([f"{' '.join(tags)}:"] if tags else []), *lines]))
    return "# Written by `pipeseer portfolio`.\n" + "\n\n".join(sections) + "\n"


def _list_candidates(
    order: Sequence[int], base_pipelines: Sequence[PipelineSpec], runs: PoolRuns
) -> list[int]:
    """Return the pool indices that may follow `order`."""
    selected = {base_pipelines[index] for index in order}
    indices = [index for index, pipeline in enumerate(base_pipelines) if pipeline not in selected]
    learners = [BUILTIN_PRIMITIVES[pipeline.learner.name] for pipeline in base_pipelines]
    baselines = [index for index in indices if learners[index].is_baseline]
    if order or not baselines:
        return indices
    coverage = runs.is_usable[:, baselines].mean(axis=0)  # The first must work on every dataset.
    return np.array(baselines)[coverage >= coverage.max() - 0.02].tolist()


def _build_row(replay: Replay, pool: Sequence[PipelineSpec]) -> tuple | None:
    """Return one dataset's fields of `PoolRuns` after `families`, or None if a run is missing."""
    specialized = [specialize_pipeline(pipeline, replay.profile) for pipeline in pool]
    pipelines = [pipeline for pipeline in specialized if pipeline is not None]
    if any(pipeline not in replay.index for pipeline in pipelines):
        return None
    if not (mask := replay.create_mask(pipelines) & replay.is_usable).any():
        return None
    indices = np.array([-1 if p is None else replay.index[p] for p in specialized])
    is_regression = replay.profile.task == "regression"
    baseline_loss = replay.profile.statistics["constant_loss"]
    offset = (1e-4 if is_regression else 1e-3) * baseline_loss or 1e-30
    unit = compute_gram_errors(np, replay.test_gram, replay.select_weights(mask[None]))[0] + offset
    return (
        get_dataset_tags(replay.profile),
        indices,
        np.where(indices < 0, 0, replay.seconds[indices]),
        (indices >= 0) & replay.is_usable[indices],
        replay.valid_gram[np.ix_(indices, indices)] / unit,
        replay.test_gram[np.ix_(indices, indices)] / unit,
        offset / unit,
        0.5 if is_regression else 1.0,
    )

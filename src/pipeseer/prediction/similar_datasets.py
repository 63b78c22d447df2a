"""Transfer results from similar datasets in a store to the surrogate."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from math import isfinite

import numpy as np

from pipeseer.prediction.normalization import ScoreNormalizer, get_profile_objective
from pipeseer.prediction.surrogate import DatasetSurrogate, SurrogateModel
from pipeseer.provenance.records import Profile, Result
from pipeseer.provenance.store import Store
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.registry import PRIMITIVE_VERSIONS

MAX_DISTANCE = 0.2  # The root mean square difference of standardized meta-features.
MAX_LOSS_DIFFERENCE = 0.12  # The mean over shared pipelines, relative to the baseline loss.
MIN_NOISE_VARIANCE = 0.03  # Of a transferred score. The distance between datasets is added.
MAX_DATASETS, MAX_RESULTS = 5, 32

Scores = Mapping[PipelineSpec, float]
ScoreGetter = Callable[[Result], float | None]


class SimilarDatasets:
    """The nearest neighbors of `profile` in `store`. Their results are cached across metrics.

    Runs whose primitive versions differ from `versions` are ignored.
    """

    def __init__(
        self,
        store: Store,
        model: SurrogateModel,
        profile: Profile,
        versions: Mapping[str, int] = PRIMITIVE_VERSIONS,
    ) -> None:
        features, neighbors = model.standardize_meta_features(profile), []
        for dataset_id, stored in reversed(store.profiles().items()):
            if _has_comparable_losses(profile, stored):
                differences = model.standardize_meta_features(stored) - features
                if (distance := float(np.sqrt(np.mean(differences**2)))) < MAX_DISTANCE:
                    neighbors.append((dataset_id, distance))
        # Rounding puts the latest first among near ties, such as earlier fits of this dataset.
        self._neighbors = sorted(neighbors, key=lambda pair: round(pair[1], 1))[:MAX_DATASETS]
        self._get_results = cache(partial(store.results, versions=versions))

    def transfer_results(
        self,
        surrogate: DatasetSurrogate,
        get_score: ScoreGetter,
        local_scores: Scores | None = None,
        max_results: int = MAX_RESULTS,
    ) -> list[PipelineSpec]:
        """Condition `surrogate` on the nearest dataset's best results, and return their pipelines.

        A dataset whose scores contradict `local_scores` has another target or scorer, so it is
        skipped.
        """
        local_scores, normalizer = local_scores or {}, surrogate.normalizer
        for dataset_id, distance in self._neighbors:
            scores, subsample_scores = _get_scores(
                self._get_results(dataset_id), get_score, normalizer
            )
            shared = {p: s for p, s in (subsample_scores | scores).items() if p in local_scores}
            untried = [pipeline for pipeline in scores if pipeline not in local_scores]
            if not untried or len(shared) + len(untried) < 2:
                continue
            if _are_consistent(normalizer, shared, local_scores):
                # Without shared pipelines, anchor on the first, which will probably run here too.
                anchors = list(shared) or [untried.pop(0)]
                untried.sort(key=lambda pipeline: normalizer.normalize_score(scores[pipeline]))
                pipelines, scores = [*anchors, *untried][:max_results], scores | shared
                transferred = {pipeline: scores[pipeline] for pipeline in pipelines}
                surrogate.set_transferred_scores(transferred, MIN_NOISE_VARIANCE + distance)
                return pipelines
        return []


def _has_comparable_losses(first: Profile, second: Profile) -> bool:
    """Check that task, column types, classes, objective, constraints and target scale match."""

    def get_signature(profile: Profile) -> tuple:
        objective = get_profile_objective(profile), profile.statistics.get("monotonic")
        return profile.task, profile.block_names, profile.statistics.get("classes"), objective

    first_loss, second_loss = (p.statistics.get("constant_loss") for p in (first, second))
    has_same_unit = not (first_loss and second_loss) or 0.5 < first_loss / second_loss < 2
    return has_same_unit and get_signature(first) == get_signature(second)


def _get_scores(
    results: list[Result], get_score: ScoreGetter, normalizer: ScoreNormalizer
) -> tuple[dict[PipelineSpec, float], dict[PipelineSpec, float]]:
    """Return each pipeline's latest score on all rows, and on a subsample."""
    full_scores: dict[PipelineSpec, float] = {}
    subsample_scores: dict[PipelineSpec, float] = {}
    for result in results:
        score = get_score(result) if result.status == "ok" else None
        if score is not None and isfinite(score) and normalizer.is_valid_score(score):
            (subsample_scores if result.rows else full_scores)[result.pipeline] = score
    return full_scores, subsample_scores


def _are_consistent(normalizer: ScoreNormalizer, stored: Scores, local: Scores) -> bool:
    normalize = normalizer.normalize_score
    differences = [np.exp(normalize(stored[p])) - np.exp(normalize(local[p])) for p in stored]
    return not differences or bool(np.mean(np.abs(differences)) < MAX_LOSS_DIFFERENCE)

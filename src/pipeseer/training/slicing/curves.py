"""Load a store's learning curves as the arrays that replay needs."""

from collections.abc import Sequence
from math import inf

import numpy as np

from pipeseer.prediction.context import compute_meta_features
from pipeseer.prediction.cost import estimate_cost
from pipeseer.provenance.curves import LearningCurve, load_curves
from pipeseer.provenance.records import Profile
from pipeseer.provenance.sketch import SKETCH_SIZE
from pipeseer.provenance.store import Store
from pipeseer.search.applicability import specialize_pipeline
from pipeseer.search.slicing.policy import compute_constant_error
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.registry import PRIMITIVE_VERSIONS
from pipeseer.training.slicing.replay import CurveSet

MAX_POINT_COUNT = 16
MAX_RELATIVE_ERROR = 100.0


def load_curve_set(store: Store, pool: Sequence[PipelineSpec]) -> CurveSet:
    """Load the datasets that have a current run of every applicable pipeline in `pool`.

    Cost estimates are scaled by the median ratio of measured to estimated time. The
    meta-features are not standardized.
    """
    rows, families, ratios = [], [], list[float]()
    for table in store.rows(()).tables:
        profile, curves = table.to_profile(), load_curves(store, table.table_id)
        runs = {run.pipeline: run for run in store.results(table.table_id, PRIMITIVE_VERSIONS)}
        pipelines = [specialize_pipeline(pipeline, profile) for pipeline in pool]
        if pipelines[0] not in curves or any(p and p not in runs for p in pipelines):
            continue
        seconds = np.full((len(pool), MAX_POINT_COUNT), inf, np.float32)
        iterations, estimates = np.zeros(seconds.shape, int), np.ones((2, len(pool)), np.float32)
        sketches = np.zeros((2, *seconds.shape, SKETCH_SIZE), np.float32)
        seconds[:, 0], sketches[:, :, :, 0] = 0, 1
        for index, pipeline in enumerate(pipelines):
            if pipeline is None or pipeline in pipelines[:index]:
                continue
            cost = estimate_cost(pipeline, profile, int(profile.statistics["fold_rows"]))
            estimates[:, index] = profile.statistics["folds"] * np.array([cost.start, cost.seconds])
            if (curve := curves.get(pipeline)) is None:  # It uses time, and gives no predictions.
                seconds[index, 1] = 1.5 * runs[pipeline].seconds + 1e-3
                continue
            points = slice(1, 1 + min(len(curve.seconds), MAX_POINT_COUNT - 1))
            seconds[index, points] = curve.seconds[: points.stop - 1]
            iterations[index, points] = curve.iterations[: points.stop - 1]
            sketches[:, index, points] = _normalize_sketches(curve, profile)[:, : points.stop - 1]
            if not runs[pipeline].is_unconverged:
                ratios.append(runs[pipeline].seconds / float(estimates[1, index]))
        meta_features = compute_meta_features(profile).astype(np.float32)
        exponent = np.float32(0.5 if profile.task == "regression" else 1)
        rows.append((seconds, iterations, sketches, *estimates, meta_features, exponent))
        families.append(table.family_key)
    if not rows:
        raise ValueError(
            f"no table in {store.path} has the learning curves of the whole pool: run "
            "`pipeseer collect --pool slices --curves` first"
        )
    columns = [np.array(column) for column in zip(*rows, strict=True)]
    curve_set = CurveSet._make([*columns, np.unique(families, return_inverse=True)[1]])
    slowdown = float(np.median(ratios)) if ratios else 1.0
    return curve_set._replace(
        start_estimates=slowdown * curve_set.start_estimates,
        total_estimates=slowdown * curve_set.total_estimates,
    )


def _normalize_sketches(curve: LearningCurve, profile: Profile) -> np.ndarray:
    """Return `(2, points, size)` sketches relative to a constant's error, with bounded norms."""
    sketches = np.nan_to_num(curve.sketches.swapaxes(0, 1)) / compute_constant_error(profile) ** 0.5
    norms = np.linalg.norm(sketches, axis=2, keepdims=True)
    return sketches / np.maximum(1, norms / MAX_RELATIVE_ERROR**0.5)

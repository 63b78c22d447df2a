"""Cross-validate only the most promising estimators, and return the best."""

import time
import warnings
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.frozen import FrozenEstimator

from pipeseer.data.dataset import take_raw_rows
from pipeseer.data.findings import DiagnosticCode, LeakWarning
from pipeseer.evaluation.context import format_exception
from pipeseer.ranking.ranker import Ranker, create_ranker, summarize_errors
from pipeseer.ranking.validation import (
    cross_validate_estimator,
    fit_clone,
    get_final_estimator,
    get_scorable_splits,
    validate_estimators,
)
from pipeseer.space.describing import describe
from pipeseer.space.pipeline import PipelineSpec


def select(
    X: Any, y: Any, pipelines: Iterable[Any], k: int = 5, metric: Any = None, **options: Any
) -> Any:
    """Cross-validate the `k` most promising pipelines, and fit the best on all rows.

    Each choice takes the earlier results into account.

    Parameters
    ----------
    X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
        The features, passed to the pipelines without preprocessing.
    y : array-like of shape (n_samples,)
        The target.
    pipelines : iterable of estimators
        The candidates. They are cloned, never modified.
    k : int, default=5
        The number of pipelines to cross-validate. Failed ones do not count.
    metric : str or callable, default=None
        A metric name or a scikit-learn scorer. None means log loss or RMSE.
    **options
        Passed to `Ranker`. `random_state` also seeds clones whose own `random_state` is None.

    Returns
    -------
    estimator : estimator
        A fitted clone of the pipeline with the best mean score.

    Warns
    -----
    FitFailedWarning
        If a pipeline fails, or the metric cannot score it.
    """
    pipelines = validate_estimators(pipelines)
    _validate_arguments(pipelines, k)
    ranker = create_ranker(X, y, pipelines, metric, options)
    dataset, context = ranker.scoring.dataset, ranker.scoring.evaluation
    get_scorable_splits(context, ranker.metric)  # Raises if there is none.
    for note in dataset.findings.notes:
        if note.code is DiagnosticCode.GROUP_LEAKAGE:  # The result has no `findings_`.
            warnings.warn(note.text, LeakWarning, stacklevel=2)
    X = X if dataset.row_mask.all() else take_raw_rows(X, np.flatnonzero(dataset.row_mask))
    seed = None if options.get("random_state") is None else context.builder.seed

    errors = ranker.get_skip_reasons(pipelines)
    candidates = {i: pipeline for i, pipeline in enumerate(pipelines) if i not in errors}
    scores, failures = _evaluate_candidates(ranker, X, candidates, k, seed)
    errors |= failures
    if not scores:
        raise ValueError(f"No pipeline could be scored: {summarize_errors(errors)}")
    if errors:
        warnings.warn(f"Excluded: {summarize_errors(errors)}", FitFailedWarning, stacklevel=2)
    best = pipelines[max(scores, key=lambda index: ranker.metric.sign * scores[index])]
    return fit_clone(_apply_seed(best, seed), X, np.arange(len(context.y)), context, ranker.metric)


def _validate_arguments(pipelines: list[Any], k: Any) -> None:
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k must be an integer >= 1, not {k!r}")
    if not pipelines:
        raise ValueError("pipelines is empty, but select requires scikit-learn estimators")
    for index, pipeline in enumerate(pipelines):
        if isinstance(pipeline, PipelineSpec):
            raise ValueError(
                f"pipelines[{index}] is a grammar pipeline, but select requires scikit-learn "
                "estimators"
            )
        if isinstance(get_final_estimator(pipeline)[1], FrozenEstimator):
            raise ValueError(
                f"pipelines[{index}] is a FrozenEstimator, so it could be validated on its own "
                "training rows. Pass the estimator that it wraps."
            )


def _evaluate_candidates(
    ranker: Ranker, X: Any, estimators: Mapping[int, Any], k: int, seed: int | None
) -> tuple[dict[int, float], dict[int, str]]:
    """Return up to `k` scores, and the error messages of failed estimators, by index."""
    remaining = {index: describe(estimator) for index, estimator in estimators.items()}
    scores: dict[int, float] = {}
    errors: dict[int, str] = {}
    while remaining and len(scores) < k:
        index = list(remaining)[ranker.choose(remaining.values())[0]]
        del remaining[index]
        estimator, start_time = estimators[index], time.process_time()
        try:
            scores[index] = cross_validate_estimator(
                _apply_seed(estimator, seed), X, ranker.scoring.evaluation, ranker.metric
            )
        except Exception as error:
            errors[index] = f"failed with {format_exception(error)}"
            ranker.tell(estimator, None, status="failed")
        else:
            ranker.tell(estimator, scores[index], time.process_time() - start_time)
    return scores, errors


def _apply_seed(estimator: Any, seed: int | None) -> Any:
    """Return a clone in which each `random_state` of None is `seed`, or else `estimator`."""
    if seed is None or not hasattr(estimator, "get_params"):
        return estimator
    seeds = {
        name: seed
        for name, value in estimator.get_params().items()
        if value is None and name.rpartition("__")[2] == "random_state"
    }
    return clone(estimator).set_params(**seeds) if seeds else estimator

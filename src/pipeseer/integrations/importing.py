"""Import the results of other systems' searches into a store."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor

from pipeseer.data.dataset import build_dataset
from pipeseer.evaluation.context import create_evaluation_context
from pipeseer.evaluation.splitting import FoldSplitter
from pipeseer.integrations.scorers import list_scorers, map_scorer
from pipeseer.prediction.meta_features import add_validation_statistics, profile_dataset
from pipeseer.prediction.ml4ml.notes import note_table
from pipeseer.provenance.records import Result, Status
from pipeseer.provenance.store import Store, open_store
from pipeseer.space.describing import describe
from pipeseer.space.registry import PRIMITIVE_VERSIONS
from pipeseer.tasks.metrics import resolve_metric

_STATUSES: dict[str, Status] = {"INVALID": "failed", "TIMEOUT": "timeout", "DROPPED": "dropped"}


@dataclass(frozen=True)
class _SearchResults:
    """The scores of `results` are keyed like `scorers`, and have not been converted."""

    classify: bool
    fold_count: int
    scorers: Mapping[str, Any]
    results: Sequence[Result]


def import_search(
    store: Store | str | PathLike[str], search: Any, X: Any, y: Any, name: str | None = None
) -> int:
    """Add the `cv_results_` of a fitted scikit-learn search to a store.

    Parameters
    ----------
    store : Store or path
        The destination. It receives statistics of the dataset, but no rows.
    search : estimator
        A fitted search, such as `GridSearchCV`.
    X, y : array-like
        The data on which `search` was fitted.
    name : str, default=None
        The dataset's name in `store`.

    Returns
    -------
    added_count : int
        The number of runs that the store did not already have.
    """
    if not hasattr(search, "cv_results_"):
        raise ValueError(f"search must be fitted, but {type(search).__name__} has no cv_results_")
    if not (is_classifier(search) or is_regressor(search)):
        raise ValueError(f"search must tune a classifier or a regressor, not {search.estimator!r}")
    column_count, shape = getattr(search, "n_features_in_", None), list(getattr(X, "shape", []))
    if column_count is not None and len(shape) == 2 and shape[1] != column_count:
        raise ValueError(f"search was fitted on {column_count} columns, but X has {shape[1]}")
    scorers = _get_scorers(search)
    results = list(_read_cv_results(search, scorers))
    return _store_results(
        store, _SearchResults(is_classifier(search), search.n_splits_, scorers, results), X, y, name
    )


def import_tpot(
    store: Store | str | PathLike[str], tpot: Any, X: Any, y: Any, name: str | None = None
) -> int:
    """Add the pipelines that a plain or accelerated TPOT estimator evaluated to a store.

    Parameters
    ----------
    store : Store or path
        The destination. It receives statistics of the dataset, but no rows.
    tpot : TPOTEstimator
        A fitted TPOT estimator.
    X, y : array-like
        The data on which `tpot` was fitted.
    name : str, default=None
        The dataset's name in `store`.

    Returns
    -------
    added_count : int
        The number of runs that the store did not already have.
    """
    if getattr(tpot, "evaluated_individuals", None) is None:
        raise ValueError(f"tpot must be fitted, but {type(tpot).__name__} has no evaluations")
    names, results = tpot.objective_names, []
    if len(set(names)) < len(names):
        raise ValueError(f"tpot.objective_names must be unique, not {names}")
    scorers = dict(zip(names, list_scorers(tpot.scorers), strict=False))  # Other objectives follow.
    for row in tpot.evaluated_individuals.to_dict("records"):
        is_scored = np.isfinite([row[key] for key in names]).all()
        status = "ok" if is_scored else _STATUSES.get(row["Eval Error"])
        if status and row["Instance"] is not None and not row.get("Budget", 1) < 1:
            scores = {key: row[key] for key in scorers}
            seconds = row["Completed Timestamp"] - row["Submitted Timestamp"]
            results.append(Result(describe(row["Instance"]), status, "", scores, seconds=seconds))
    fold_count = tpot.cv_gen.get_n_splits(X, y)
    return _store_results(
        store, _SearchResults(tpot.classification, fold_count, scorers, results), X, y, name
    )


def _get_scorers(search: Any) -> dict[str, Any]:
    """Key the scorers by column suffix. The values are None for a multi-metric callable."""
    scoring = search.scoring
    if not getattr(search, "multimetric_", False):
        return {"score": scoring or ("accuracy" if is_classifier(search) else "r2")}
    if callable(scoring):
        columns = (key for key in search.cv_results_ if key.startswith("mean_test_"))
        return dict.fromkeys(key.removeprefix("mean_test_") for key in columns)
    return dict(scoring) if isinstance(scoring, Mapping) else {name: name for name in scoring}


def _read_cv_results(search: Any, scorers: Mapping[str, Any]) -> Iterator[Result]:
    fold_count, is_subsampled = search.n_splits_, getattr(search, "resource", None) == "n_samples"
    for row in pd.DataFrame(search.cv_results_).to_dict("records"):
        params = clone(row["params"], safe=False)
        pipeline = describe(clone(search.estimator).set_params(**params))
        scores = {key: row[f"mean_test_{key}"] for key in scorers}
        seconds = fold_count * (row["mean_fit_time"] + row["mean_score_time"])
        rows = row["n_resources"] * (fold_count - 1) // fold_count if is_subsampled else None
        # A failed fit has no score time, although `error_score` may be finite.
        if row["mean_score_time"] and np.isfinite(list(scores.values())).any():
            yield Result(pipeline, "ok", scores=scores, seconds=seconds, rows=rows)
        else:
            yield Result(pipeline, "failed", seconds=seconds, rows=rows)


def _store_results(
    store: Store | str | PathLike[str], search: _SearchResults, X: Any, y: Any, name: str | None
) -> int:
    with warnings.catch_warnings(action="ignore"):  # They cannot affect a finished search.
        dataset = build_dataset(X, y, classify=search.classify)
    metric = resolve_metric(None, dataset.classes, dataset.positive_index)
    splitter = FoldSplitter(search.fold_count if search.fold_count > 1 else 5, search.fold_count)
    context = create_evaluation_context(dataset, splitter, metric.objective)
    mappings = {key: map_scorer(scorer or key) for key, scorer in search.scorers.items()}

    with open_store(store) as database:
        assert database is not None
        table_id = database.add_table(
            add_validation_statistics(profile_dataset(dataset), context), name
        )
        existing_keys, added_count = set(map(_get_result_key, database.results(table_id))), 0
        for result in search.results:
            scores = {
                mappings[key].name: mappings[key].convert(float(score))
                for key, score in result.scores.items()
                if np.isfinite(score)
            }
            result = replace(result, scores=scores)
            if _get_result_key(result) not in existing_keys:
                existing_keys.add(_get_result_key(result))
                database.add(table_id, result, PRIMITIVE_VERSIONS)
                added_count += 1
        note_table(database, table_id, dataset)
    return added_count


def _get_result_key(result: Result) -> tuple[Any, ...]:
    return result.pipeline, result.status, frozenset(result.scores.items())

"""Rank pipelines on a dataset without training them (ML4ML, Algorithm 2)."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from math import inf, isfinite, isnan
from numbers import Integral, Real
from os import PathLike
from typing import Any, get_args

import numpy as np
import pandas as pd
from sklearn.exceptions import FitFailedWarning

from pipeseer.data.dataset import Dataset, build_dataset
from pipeseer.data.target import infer_task
from pipeseer.engine.config import derive_seed
from pipeseer.evaluation.scoring import ScoringContext, create_scoring_context
from pipeseer.evaluation.splitting import FoldSplitter, SplitPlan, resolve_splitter
from pipeseer.prediction.landmarking import evaluate_landmarkers
from pipeseer.prediction.meta_features import add_validation_statistics, profile_dataset
from pipeseer.prediction.normalization import ScoreNormalizer
from pipeseer.prediction.similar_datasets import SimilarDatasets
from pipeseer.prediction.surrogate import DatasetSurrogate, SurrogateModel
from pipeseer.provenance.records import Profile, Result, Status
from pipeseer.provenance.store import Store, StoreError, open_store
from pipeseer.ranking.predictors import (
    PREDICTOR_FACTORIES,
    PredictedPerformance,
    SurrogatePredictor,
)
from pipeseer.ranking.validation import (
    get_skip_reason,
    infer_task_type,
    lacks_probabilities,
    validate_estimators,
)
from pipeseer.space.describing import describe
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.registry import BUILTIN_PRIMITIVES, PRIMITIVE_VERSIONS
from pipeseer.tasks.metric_specs import find_metric_spec
from pipeseer.tasks.metrics import Metric, resolve_metric

# Recorded classifiers without predict_proba were calibrated, which multiplied their cost by this.
CALIBRATION_COST_FACTOR = 3.0
MAX_RECALLED_RESULTS = 64
MAX_LISTED_ERRORS = 3
BASELINE_LEARNER = "sk_dummy"  # It ignores the features, so its score is known.


class Ranker:
    """Predict cross-validation scores of pipelines, and learn from each real result.

    A pipeline is an unfitted scikit-learn estimator, or a pipeline derived from a grammar. The
    constructor evaluates five fast landmarker pipelines. No other pipeline is trained.

    Parameters
    ----------
    X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
        The features.
    y : array-like of shape (n_samples,)
        The target. Rows where it is missing are excluded.
    metric : str or callable, default=None
        A metric name or a scikit-learn scorer. None means log loss or RMSE.
    classify : bool, default=None
        Whether the task is classification. None infers it from `metric`, or else from `y`.
    cv : int, cross-validation splitter or iterable, default=3
        A fold count, a splitter, or pairs of training and validation indices.
    groups : array-like of shape (n_samples,), default=None
        Group labels. No group is split between training and validation.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights for training and scoring.
    pos_label : label, default=None
        The positive class of a binary metric. None means the class that sorts last.
    store : Store or path, default=None
        Provides results on similar datasets, and receives the results passed to `tell`.
    name : str, default=None
        The dataset's name in `store`.
    predictor : {"default", "ml4ml"}, default="default"
        The performance predictor. "ml4ml" requires `pipeseer[learn]`.
    random_state : int or RandomState, default=None
        Seeds the folds and the predicted scores.

    Attributes
    ----------
    metric : Metric
        The resolved metric.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        metric: Any = None,
        *,
        classify: bool | None = None,
        cv: Any = 3,
        groups: Any = None,
        sample_weight: Any = None,
        pos_label: Any = None,
        store: Store | str | PathLike[str] | None = None,
        name: str | None = None,
        predictor: str = "default",
        random_state: Any = None,
    ) -> None:
        if predictor not in (names := tuple(PREDICTOR_FACTORIES)):
            raise ValueError(f"predictor must be one of {names}, not {predictor!r}")
        splitter = _create_splitter(cv, derive_seed(random_state))
        dataset = build_dataset(
            X,
            y,
            classify=_is_classification(y, metric) if classify is None else classify,
            sample_weight=sample_weight,
            groups=groups,
            pos_label=pos_label,
        )
        self.metric = resolve_metric(metric, dataset.classes, dataset.positive_index)
        self.scoring, normalizer = _create_context(dataset, X, splitter, self.metric)
        self._baseline_score = normalizer.baseline
        profile = add_validation_statistics(profile_dataset(dataset), self.scoring.evaluation)
        self._writer = None
        with open_store(store) as database:
            surrogate = SurrogateModel.load(database).bind_dataset(profile, normalizer)
            results = self._evaluate_landmarkers(surrogate)
            recalled: Iterable[PipelineSpec] = ()
            if database is not None:
                self._writer = _ResultWriter(
                    database, database is not store, profile, name, results
                )
                key = self.metric.stored_name
                scores = {result.pipeline: result.scores[key] for result in results}
                recalled = SimilarDatasets(database, surrogate.model, profile).transfer_results(
                    surrogate, lambda result: result.scores.get(key), scores, MAX_RECALLED_RESULTS
                )
            default = SurrogatePredictor(surrogate, self.metric, recalled)
            self._predictor = PREDICTOR_FACTORIES[predictor](
                default, dataset, self.metric, database, splitter.seed
            )

    def rank(self, pipelines: Iterable[Any]) -> pd.DataFrame:
        """Predict each pipeline's cross-validation score and cost.

        Parameters
        ----------
        pipelines : iterable
            Unfitted scikit-learn estimators, or pipelines derived from a grammar.

        Returns
        -------
        ranking : DataFrame
            The columns `predicted_score`, `uncertainty` and `predicted_seconds`, best first. The
            index refers to `pipelines`. A pipeline that will probably fail gets the score of a
            constant prediction.

        Warns
        -----
        FitFailedWarning
            If the metric cannot score an estimator. That estimator is ranked last.
        """
        pipelines = validate_estimators(pipelines)
        skip_reasons = self.get_skip_reasons(pipelines)
        score, uncertainty, seconds = self._predict_performance(pipelines)
        is_skipped = np.isin(np.arange(len(pipelines)), list(skip_reasons))
        if skip_reasons:
            message = f"Ranked last: {summarize_errors(skip_reasons)}"
            warnings.warn(message, FitFailedWarning, stacklevel=2)
        score = np.where(is_skipped, self._baseline_score, score)
        columns = {"predicted_score": score, "uncertainty": uncertainty}
        ranking = pd.DataFrame(columns | {"predicted_seconds": seconds}, dtype=float)
        return ranking.iloc[np.lexsort([uncertainty, -self.metric.sign * score, is_skipped])]

    def choose(self, pipelines: Iterable[Any], k: int = 1, seconds: float = inf) -> list[int]:
        """Choose the pipelines to evaluate next, by expected improvement.

        Unlike the first rows of `rank`, they differ from each other and from earlier results.

        Parameters
        ----------
        pipelines : iterable
            The candidates, without those that have been evaluated.
        k : int, default=1
            The maximum number to choose.
        seconds : float, default=inf
            The time available for each evaluation. A finite value favors fast pipelines.

        Returns
        -------
        indices : list of int
            Indices into `pipelines`, best first.
        """
        if not isinstance(k, Integral) or k < 0:
            raise ValueError(f"k must be an integer >= 0, not {k!r}")
        if not isinstance(seconds, Real) or isnan(seconds):
            raise ValueError(f"seconds must be a number, or inf for no limit, not {seconds!r}")
        pipelines = validate_estimators(pipelines)
        skipped = self.get_skip_reasons(pipelines)
        specs = {i: _to_spec(pipeline) for i, pipeline in enumerate(pipelines) if i not in skipped}
        baselines = [i for i, spec in specs.items() if spec.learner.name == BASELINE_LEARNER]
        indices = [i for i in specs if i not in baselines]
        chosen = self._predictor.choose([specs[i] for i in indices], k, seconds) if indices else []
        return [*(indices[i] for i in chosen), *baselines, *skipped][:k]

    def tell(
        self,
        pipeline: Any,
        score: float | None,
        seconds: float | None = None,
        status: Status = "ok",
    ) -> None:
        """Report an evaluation result, which updates later predictions and the store.

        Parameters
        ----------
        pipeline : estimator or grammar pipeline
            The evaluated pipeline.
        score : float or None
            The mean score over the folds, in the metric's own sign.
        seconds : float, default=None
            CPU seconds for all folds.
        status : {"ok", "failed", "timeout", "dropped", "skipped"}, default="ok"
            With "dropped", `score` is an estimate from the first folds, and is not stored.
        """
        spec = _to_spec(pipeline)
        self._validate_result(score, seconds, status)
        if status == "ok" and (score is None or not isfinite(score)):
            status = "failed"
        if status == "skipped":
            return
        cost = None if seconds is None else seconds * self._get_cost_factor(pipeline, spec)
        self._predictor.observe(spec, None if status == "failed" else score, cost, status)
        if self._writer is not None:
            scores = {}
            if status == "ok" and score is not None:
                scores = {self.metric.stored_name: float(score)}
            self._writer.add_result(Result(spec, status, scores=scores, seconds=seconds or 0.0))

    def get_skip_reasons(self, pipelines: Sequence[Any]) -> dict[int, str]:
        """Return, by index, why an estimator cannot be scored. Raise if it is for another task."""
        context, classify = self.scoring.evaluation, infer_task_type(pipelines)
        if classify is not None and classify != bool(context.class_count):
            raise ValueError(
                f"pipelines are {'classifiers' if classify else 'regressors'}, but the task is "
                f"{'regression' if classify else 'classification'}. Pass classify={classify}."
            )
        return {
            index: reason
            for index, pipeline in enumerate(pipelines)
            if not isinstance(pipeline, PipelineSpec)
            and (reason := get_skip_reason(pipeline, context, self.metric))
        }

    def _predict_performance(self, pipelines: Sequence[Any]) -> PredictedPerformance:
        if not pipelines:
            return PredictedPerformance(*np.empty((3, 0)))
        specs = list(map(_to_spec, pipelines))
        score, uncertainty, seconds = self._predictor.predict(specs)
        is_baseline = [spec.learner.name == BASELINE_LEARNER for spec in specs]
        return PredictedPerformance(
            np.where(is_baseline, self._baseline_score, score),
            uncertainty,
            seconds / list(map(self._get_cost_factor, pipelines, specs, strict=True)),
        )

    def _get_cost_factor(self, pipeline: Any, spec: PipelineSpec) -> float:
        """Return the cost of the recorded runs of `spec`, relative to that of `pipeline`."""
        if pipeline is spec or not self.scoring.evaluation.class_count:
            return 1.0
        was_calibrated = spec.learner.name in BUILTIN_PRIMITIVES and lacks_probabilities(pipeline)
        return CALIBRATION_COST_FACTOR if was_calibrated else 1.0

    def _evaluate_landmarkers(self, surrogate: DatasetSurrogate) -> list[Result]:
        """Condition `surrogate` on the landmarkers that the metric can score, and return those."""
        results, last_error = [], None
        for landmarker in evaluate_landmarkers(self.scoring.evaluation, surrogate.profile):
            try:
                with warnings.catch_warnings(action="ignore"):  # The model is not the user's.
                    score = self.scoring.score(
                        landmarker.predictions, landmarker.validation_indices
                    )
                if not isfinite(score):
                    raise ValueError(f"it returns {score}")
            except Exception as error:
                last_error = error
                continue
            surrogate.observe(landmarker.result.pipeline, score, landmarker.seconds)
            scores = {self.metric.stored_name: float(score)}
            results.append(replace(landmarker.result, scores=scores))
        if not results:
            message = f"metric {self.metric.name!r} cannot score this dataset: {last_error}"
            if isinstance(last_error, TypeError | AttributeError):
                message += (
                    ". It is called as scorer(model, X, y), with sample_weight= if there is one, "
                    "and may use the model's predict, predict_proba and classes_"
                )
            raise ValueError(message) from last_error
        return results

    def _validate_result(self, score: Any, seconds: Any, status: Any) -> None:
        if status not in get_args(Status):
            raise ValueError(f"status must be one of {get_args(Status)}, not {status!r}")
        if score is not None and not isinstance(score, Real):
            raise TypeError(f"score must be one number, the mean of the folds, not {score!r}")
        if seconds is not None and not (isinstance(seconds, Real) and 0 <= float(seconds) < inf):
            raise ValueError(f"seconds must be a finite number >= 0, not {seconds!r}")
        metric = self.metric
        if status != "ok" or score is None or metric.optimum is None:
            return
        if 1e-6 < metric.sign * (float(score) - metric.optimum) < inf:
            raise ValueError(
                f"score={score} is better than the optimum of {metric.name}, {metric.optimum:g}. "
                "Pass the score in the metric's own sign and unit."
            )


class _ResultWriter:
    """Writes one dataset's results to a store. `pending` is written with the first new result.

    A `Ranker` has no `close` method, so with `owns_store` the store is closed after each write.
    """

    def __init__(
        self,
        store: Store,
        owns_store: bool,
        profile: Profile,
        name: str | None,
        pending: list[Result],
    ) -> None:
        self._store, self._owns_store, self._profile, self._name = store, owns_store, profile, name
        self._pending = pending

    def add_result(self, result: Result) -> None:
        """After a failed write, the remaining results are retried with the next one."""
        self._pending.append(result)
        try:
            with self._store if self._owns_store else nullcontext():
                table_id = self._store.add_table(self._profile, self._name)
                while self._pending:
                    self._store.add(table_id, self._pending.pop(0), PRIMITIVE_VERSIONS)
        except StoreError as error:  # A store error must not abort the caller's search.
            warnings.warn(str(error), RuntimeWarning, stacklevel=3)


def rank(
    X: Any, y: Any, pipelines: Iterable[Any], metric: Any = None, **options: Any
) -> pd.DataFrame:
    """Predict the cross-validation score and cost of pipelines without training them.

    Parameters
    ----------
    X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
        The features.
    y : array-like of shape (n_samples,)
        The target.
    pipelines : iterable
        Unfitted scikit-learn estimators, or pipelines derived from a grammar.
    metric : str or callable, default=None
        A metric name or a scikit-learn scorer. None means log loss or RMSE.
    **options
        Passed to `Ranker`.

    Returns
    -------
    ranking : DataFrame
        The columns `predicted_score`, `uncertainty` and `predicted_seconds`, best first. The index
        refers to `pipelines`.
    """
    pipelines = validate_estimators(pipelines)
    return create_ranker(X, y, pipelines, metric, options).rank(pipelines)


def create_ranker(
    X: Any, y: Any, pipelines: Sequence[Any], metric: Any, options: Mapping[str, Any]
) -> Ranker:
    """Create a `Ranker`, inferring `classify` from `pipelines` unless `options` sets it."""
    if options.get("classify") is None:
        options = {**options, "classify": infer_task_type(pipelines)}
    return Ranker(X, y, metric, **options)


def summarize_errors(errors: Mapping[int, str]) -> str:
    """Join the first error messages, which are keyed by index into `pipelines`."""
    messages = [f"pipelines[{i}] {errors[i]}" for i in sorted(errors)[:MAX_LISTED_ERRORS]]
    omitted_count = len(errors) - len(messages)
    return "; ".join(messages) + (f"; and {omitted_count} more" if omitted_count else "")


def _to_spec(pipeline: Any) -> PipelineSpec:
    return pipeline if isinstance(pipeline, PipelineSpec) else describe(pipeline)


def _create_splitter(cv: Any, seed: int) -> FoldSplitter:
    is_fold_count = isinstance(cv, Integral) and int(cv) >= 2
    is_splitter = hasattr(cv, "split") or isinstance(cv, Iterable)
    if is_fold_count or (is_splitter and not isinstance(cv, str | type)):
        return resolve_splitter(cv, seed)
    raise ValueError(f"cv must be an integer >= 2 or a cross-validation splitter, not {cv!r}")


def _is_classification(y: Any, metric: Any) -> bool:
    """Infer the task from the name of `metric`, or else from `y`."""
    if isinstance(metric, str) and (spec := find_metric_spec(metric)):
        return spec.objective.is_classification
    return infer_task(y)[0]


def _create_context(
    dataset: Dataset, X: Any, splitter: FoldSplitter, metric: Metric
) -> tuple[ScoringContext, ScoreNormalizer]:
    with warnings.catch_warnings(action="ignore"):  # The metric may be undefined for a constant.
        scoring = create_scoring_context(dataset, X, splitter, replace(metric, nan_on_error=True))
        normalizer = ScoreNormalizer.from_metric(metric, scoring.evaluation, scoring.X_valid)
    if metric.sign * (normalizer.optimum - normalizer.baseline) < 0:
        raise ValueError(
            f"metric {metric.name!r} scores perfect predictions lower than constant ones, but a "
            "scorer must return higher values for better models. For a loss, pass "
            "greater_is_better=False to make_scorer."
        )
    # Ranking trains no final model.
    context = replace(scoring.evaluation, splits=SplitPlan(scoring.evaluation.splits.folds))
    return replace(scoring, evaluation=context, metric=metric), normalizer

"""What `AutoClassifier` and `AutoRegressor` share."""

import copy
import os
from collections.abc import Iterable
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from pipeseer.data.encoder import TableEncoder
from pipeseer.data.findings import DataDiagnostics
from pipeseer.engine.config import Path
from pipeseer.estimators import multi_target
from pipeseer.estimators.fitting import FitArguments, distill_models, fit_models, refit_models
from pipeseer.estimators.multi_target import (
    for_each_target,
    get_fitted_models,
    list_estimators,
    set_fitted_models,
)
from pipeseer.model.ensemble import EnsembleMember, WeightedEnsemble
from pipeseer.model.fit_summary import FitSummary, UnavailableScorer
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.scoring import list_reported_metrics, predict_labeled_rows
from pipeseer.provenance.store import Store
from pipeseer.runtime.private_apis import HasMethods, Interval, StrOptions
from pipeseer.search.factory import SEARCH_FACTORIES
from pipeseer.space.grammar.grammar import Grammar, resolve_grammar
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.tasks.metrics import Metric, resolve_metric

if TYPE_CHECKING:
    from pipeseer.model.distillation.agreement import Agreement

_POSITIVE_REAL = Interval(Real, 0, None, closed="neither")
_POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")


class AutoEstimator(BaseEstimator):
    """The base class of `AutoClassifier` and `AutoRegressor`, which document its parameters."""

    blend_: WeightedEnsemble
    record_: FitSummary
    findings_: DataDiagnostics
    metric_: str
    positive_: int | None
    target_name_: str | None
    estimators_: list[AutoEstimator]

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "time_budget": [_POSITIVE_REAL, None],
        "metric": [str, callable, None],
        "objective": [str, None],
        "quantiles": ["array-like", None],
        "monotonic_cst": [dict, None],
        "max_evaluations": [_POSITIVE_INTEGER, None],
        "cv": ["cv_object"],
        "ensemble": ["boolean"],
        "search": [StrOptions(set(SEARCH_FACTORIES))],
        "grammar": [Grammar, str, os.PathLike, None],
        "include": [str, Iterable, None],
        "exclude": [str, Iterable, None],
        "column_types": [dict, None],
        "store": [Store, str, os.PathLike, None],
        "n_jobs": [_POSITIVE_INTEGER, Interval(Integral, None, -1, closed="right"), None],
        "client": [HasMethods(["scatter", "submit"]), None],
        "memory_limit": [_POSITIVE_REAL, str, None],
        "max_latency": [_POSITIVE_REAL, None],
        "exportable": ["boolean"],
        "warm_start": ["boolean"],
        "checkpoint": [str, os.PathLike, None],
        "random_state": ["random_state"],
        "verbose": ["verbose", None],
    }

    def __init__(
        self,
        time_budget: float | None = 30,
        *,
        metric: Any = None,
        objective: str | None = None,
        quantiles: Any = None,
        monotonic_cst: dict[Any, int] | None = None,
        max_evaluations: int | None = None,
        cv: Any = None,
        ensemble: bool = True,
        search: str = "guided",
        grammar: Grammar | Path | None = None,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        column_types: dict[Any, str] | None = None,
        ignore: Any = (),
        time_column: Any = None,
        pos_label: Any = None,
        store: Store | Path | None = None,
        n_jobs: int | None = None,
        client: Any = None,
        memory_limit: int | str | None = None,
        max_latency: float | None = None,
        exportable: bool = False,
        warm_start: bool = False,
        checkpoint: Path | None = None,
        random_state: Any = None,
        verbose: int | None = None,
    ) -> None:
        self.time_budget = time_budget
        self.metric = metric
        self.objective = objective
        self.quantiles = quantiles
        self.monotonic_cst = monotonic_cst
        self.max_evaluations = max_evaluations
        self.cv = cv
        self.ensemble = ensemble
        self.search = search
        self.grammar = grammar
        self.include = include
        self.exclude = exclude
        self.column_types = column_types
        self.ignore = ignore
        self.time_column = time_column
        self.pos_label = pos_label
        self.store = store
        self.n_jobs = n_jobs
        self.client = client
        self.memory_limit = memory_limit
        self.max_latency = max_latency
        self.exportable = exportable
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Search for pipelines until `time_budget` is spent, and ensemble the best.

        Ctrl-C ends the search, and keeps the best model so far.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A pandas, Polars or Arrow table, a NumPy array or a SciPy sparse matrix. It may hold
            numeric, categorical, date and text columns, with missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            One or several targets. A row with a missing value is left out for that target.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights, for training, scoring and calibration.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group stay in the same cross-validation fold.
        X_val, y_val, sample_weight_val : like `X`, `y` and `sample_weight`, default=None
            A validation set, which replaces the cross-validation. It selects, stops, ensembles and
            calibrates the pipelines, which never train on it.

        Returns
        -------
        self
        """
        arguments = FitArguments(X, y, sample_weight, groups, X_val, y_val, sample_weight_val)
        return set_fitted_models(self, fit_models(self, arguments))

    def refit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train the same pipelines, with the same weights, on other rows. There is no search.

        The parameters are those of `fit`. If it fails, the model is unchanged.
        """
        arguments = FitArguments(X, y, sample_weight, groups, X_val, y_val, sample_weight_val)
        return set_fitted_models(self, refit_models(self, arguments))

    @for_each_target(multi_target.stack_results, shares_table=True)
    def predict(self, X: Any) -> np.ndarray:
        """Predict a value, or a label of the type that `y` had, for each row.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns of the training table.

        Returns
        -------
        predictions : ndarray of shape (n_samples,) or (n_samples, n_targets)
        """
        return self._get_ensemble().predict(X)

    @for_each_target(multi_target.average_results)
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the metric on labeled rows, negated if lower is better.

        The parameters are those of `fit`. Rows with a missing target are left out.
        """
        metric = self._resolve_current_metric()
        rows = predict_labeled_rows(self._get_ensemble(), X, y, sample_weight)
        return metric.sign * rows.score(metric)

    @for_each_target(multi_target.combine_evaluations)
    def evaluate(self, X: Any, y: Any, sample_weight: Any = None, *, by: Any = None) -> Any:
        """Return the metric and the task's default metrics on labeled rows, by name.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        by : column name or array-like of shape (n_samples,), default=None
            The segment of each row, such as a region. The column need not be a feature.

        Returns
        -------
        scores : dict or SegmentScores
            Each score is in its metric's own sign. With `by`, each segment's scores with
            confidence intervals, and a classifier's fairness gaps.
        """
        from pipeseer.model.segments import score_segments

        metrics = list_reported_metrics(self._resolve_current_metric())
        rows = predict_labeled_rows(self._get_ensemble(), X, y, sample_weight)
        if by is not None:
            return score_segments(rows, metrics, by)
        return {metric.name: rows.score(metric) for metric in metrics}

    @for_each_target(multi_target.concatenate_rows)
    def derivation(self, row: int = 0) -> pd.DataFrame:
        """Return the grammar productions that built a pipeline.

        Parameters
        ----------
        row : int, default=0
            A row of `leaderboard_`.

        Returns
        -------
        moves : DataFrame
            Each production, with its prior, visit count and value in the tree search.
        """
        model = self._get_fitted_model()
        return model.summary.build_derivation(model.metric.sign, row)

    # Each of these methods imports its package on first use, which keeps start-up short.

    def save(self, path: Path) -> None:
        """Write the model to `path`, which `pipeseer.load` opens without running code from it."""
        from pipeseer.estimators.loading import ESTIMATOR_CLASSES
        from pipeseer.saving import save_models

        check_is_fitted(self)
        save_models(list_estimators(self), path, ESTIMATOR_CLASSES)

    def export(self, path: Path, *, include_training_data: bool = False) -> Agreement | None:
        """Write a training script or an ONNX model. Neither needs pipeseer.

        Parameters
        ----------
        path : str or path-like
            A name that ends in `.py` or `.onnx`.
        include_training_data : bool, default=False
            By default, the file holds no training row, and no feature value that fewer than five
            rows share: members that predict from stored rows are distilled, and rare categories
            become unseen. If True, an ONNX model is exact, and may hold both.

        Returns
        -------
        agreement : Agreement or None
            How closely an ONNX model follows this one. None for a script.
        """
        from pipeseer.model.export import export_model

        models = get_fitted_models(self)
        return export_model(models, path, include_training_data=include_training_data)

    def distill(self, X: Any = None, *, time_budget: float | None = 10) -> Self:
        """Train a small, fast model on this one's predictions (knowledge distillation).

        Parameters
        ----------
        X : table of shape (n_samples, n_features), default=None
            Unlabeled rows to learn from, such as the training table, in addition to synthetic
            rows. They matter most after `load`, because a model file holds no rows.
        time_budget : float or None, default=10
            Seconds. None trains for a fixed number of steps, and gives the same model every time.

        Returns
        -------
        student : estimator of the same class
            A new fitted model, which holds no training rows and has its own `best_score_`.
        """
        students = distill_models(get_fitted_models(self), X, time_budget)
        estimator = copy.copy(self).set_params(warm_start=False, checkpoint=None)
        return set_fitted_models(estimator, students)

    def report(self, path: Path) -> None:
        """Write one HTML file to `path`, with the model's scores, features and pipelines."""
        from pipeseer.report import write_report

        write_report(get_fitted_models(self), path)

    @for_each_target(multi_target.concatenate_frames)
    def explain(self, X: Any, top_k: int | None = None) -> pd.DataFrame:
        """Attribute each prediction to the columns, with Shapley (SHAP) values.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns of the training table.
        top_k : int, default=None
            If given, return only this many reason codes for each row: the columns that raise the
            explained probability most, or that move a regression's prediction most.

        Returns
        -------
        explanation : DataFrame
            `baseline` and each column's contribution, which sum to the predicted value or to the
            probability of the positive class. With `top_k`, `reason_1`, `contribution_1` and so on.
            With more than two classes, the predicted one is explained, and `explained_class`
            comes first.
        """
        from pipeseer.model.inspection.explanation import explain_predictions

        return explain_predictions(self._get_fitted_model(), X, top_k)

    def check_drift(self, X: Any) -> pd.DataFrame:
        """Compare the distribution of each column of `X` with that of the training data.

        Parameters
        ----------
        X : table
            New rows, in any form that `predict` accepts.

        Returns
        -------
        report : pandas.DataFrame
            A row for each column in use, by descending `weighted_psi`: the population stability
            index `psi` times the column's fraction of the feature importance. `drifted` marks a
            significant shift, and `scale_factor` a suspected unit error. The other columns are
            `type`, `p_value`, `importance`, and the medians and missing rates of both tables.
        """
        from pipeseer.model.inspection.drift import measure_drift

        encoder, names = self.encoder_, [column.name for column in self.findings_.columns]
        return measure_drift(encoder, X, dict(zip(names, self.feature_importances_, strict=True)))

    @property
    @for_each_target(multi_target.average_results)
    def feature_importances_(self) -> np.ndarray:
        from pipeseer.model.inspection.importance import get_importance

        return get_importance(self._get_fitted_model()).fractions

    @property
    def encoder_(self) -> TableEncoder:
        check_is_fitted(self)
        return list_estimators(self)[0].blend_.encoder_

    @property
    def n_features_in_(self) -> int:
        return self.encoder_.column_count

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self.encoder_.has_names:
            raise AttributeError("The training table had no column names.")
        return np.array([column.name for column in self.findings_.columns], dtype=object)

    @property
    @for_each_target(multi_target.average_results)
    def best_score_(self) -> float:
        check_is_fitted(self)
        return self.record_.expected_score

    @property
    @for_each_target(multi_target.stack_values_or_list_probabilities)
    def oof_predictions_(self) -> np.ndarray:
        if (predictions := self._get_fitted_model().summary.out_of_fold) is None:
            raise AttributeError(
                "This model has no out-of-fold predictions: it is distilled, or its file has "
                "format 1 or omitted them for their size. Call refit to compute them."
            )
        return predictions.to_array()

    @property
    @for_each_target(multi_target.concatenate_rows)
    def leaderboard_(self) -> pd.DataFrame:
        return self._get_fitted_model().build_leaderboard()

    @property
    @for_each_target(multi_target.list_results)
    def best_pipeline_(self) -> Pipeline:
        model = self._get_fitted_model()
        summary, metric = model.summary, model.metric
        result = summary.entries[summary.rank_entries(metric.sign)[0]].result
        primitives = {**BUILTIN_PRIMITIVES, **resolve_grammar(self.grammar).primitives}
        builder = model.create_builder(primitives)
        pipeline, ensemble = builder.build_pipeline(result.pipeline, result.stages), model.ensemble
        if ensemble.trend is None:
            return Pipeline([("encoder", clone(ensemble.encoder)), *pipeline.steps])
        # The pipeline was scored on the detrended target, and only an ensemble adds the trend back.
        parts = clone(ensemble.encoder), [EnsembleMember(1.0, pipeline)], clone(ensemble.splitter)
        return make_pipeline(WeightedEnsemble(*parts, ensemble.objective, trend=ensemble.trend))

    def _get_ensemble(self) -> WeightedEnsemble:
        check_is_fitted(self)
        self.blend_.n_jobs = self.n_jobs
        return self.blend_

    def _get_fitted_model(self) -> FittedModel:
        """Its metric is that of the fit, whatever the parameter has been set to since."""
        ensemble, scorer = self._get_ensemble(), None
        if self.record_.own_scorer:
            is_same = callable(self.metric) and self._resolve_current_metric().name == self.metric_
            scorer = self.metric if is_same else UnavailableScorer(self.metric_)
        metric = Metric(
            self.metric_,
            ensemble.classes_,
            self.positive_,
            scorer,
            objective_name=ensemble.objective,
        )
        return FittedModel(ensemble, self.record_, self.findings_, metric, self.target_name_)

    def _set_fitted_model(self, model: FittedModel) -> Self:
        self.blend_, self.record_, self.findings_ = model.ensemble, model.summary, model.findings
        self.metric_, self.positive_ = model.metric.name, model.metric.positive
        self.target_name_ = model.target_name
        return self

    def _resolve_current_metric(self) -> Metric:
        check_is_fitted(self)
        return resolve_metric(self.metric, self.blend_.classes_, self.positive_, self.objective)

    def _require_fit_metric(self, action: str) -> None:
        metric = self._resolve_current_metric()
        if (metric.name, metric.scorer is not None) != (self.metric_, self.record_.own_scorer):
            prefix = "your scorer " if self.record_.own_scorer else ""
            raise ValueError(
                f"{action} needs the metric of the first fit, {prefix}{self.metric_}, but metric "
                f"is now {metric.name}."
            )
        if metric.objective.name != self.blend_.objective:
            raise ValueError(
                f"{action} needs the objective of the first fit, {self.blend_.objective}, but it "
                f"is now {metric.objective.name}."
            )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "blend_") or hasattr(self, "estimators_")

    def __sklearn_clone__(self) -> Self:
        shared = {"client": self.client, "store": self.store, "grammar": self.grammar}
        detached = copy.copy(self).set_params(**dict.fromkeys(shared))
        return BaseEstimator.__sklearn_clone__(detached).set_params(**shared)

    def __getstate__(self) -> dict[str, Any]:
        """Connections cannot be pickled."""
        store = self.store.path if isinstance(self.store, Store) else self.store
        return super().__getstate__() | {"client": None, "store": store}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        tags.non_deterministic = self.time_budget is not None
        return tags

    def __dir__(self) -> list[str]:
        """scikit-learn's reads every property, so tab completion would compute the importances."""
        lazy = {"feature_importances_"} if self.__sklearn_is_fitted__() else set()
        return [name for name in object.__dir__(self) if name in lazy or hasattr(self, name)]

    def _html_repr(self) -> str:
        """Return what scikit-learn's hooks show in a notebook."""
        if not self.__sklearn_is_fitted__():
            return super()._html_repr()
        from pipeseer.report import render_summary

        return "".join(map(render_summary, get_fitted_models(self)))

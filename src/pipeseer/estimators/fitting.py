"""Turn the arguments of `fit`, `refit` and `distill` into a fitted model for each target."""

import copy
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from sklearn.base import ClassifierMixin, clone

from pipeseer.data.dataset import Dataset, build_datasets
from pipeseer.data.multi_target import match_targets, name_target_in_errors, split_targets
from pipeseer.data.validation_set import add_validation_set
from pipeseer.engine.config import FitConfig
from pipeseer.engine.multi_target import run_fits, run_refits
from pipeseer.estimators.multi_target import get_fitted_models, list_estimators, set_fitted_models
from pipeseer.model.fitted_model import FittedModel
from pipeseer.model.threshold import keep_custom_threshold
from pipeseer.tasks.metrics import Metric, resolve_metric

if TYPE_CHECKING:
    from pipeseer.estimators.base import AutoEstimator


class FitArguments(NamedTuple):
    X: Any
    y: Any
    sample_weight: Any
    groups: Any
    X_val: Any
    y_val: Any
    sample_weight_val: Any


def fit_models(estimator: AutoEstimator, arguments: FitArguments) -> list[FittedModel]:
    start_time = time.monotonic()
    estimator._validate_params()
    if estimator.time_budget is None and estimator.max_evaluations is None:
        raise ValueError("time_budget=None needs max_evaluations, or the fit would never end.")
    if arguments.X_val is not None and estimator.cv is not None:
        raise ValueError("X_val replaces cross-validation, so cv must be None.")
    for name in ("y", "sample_weight", "groups"):
        if isinstance(value := getattr(arguments, name), str):
            raise ValueError(
                f"{name} takes a value for each row, not a name. For a column of the table, "
                f"pass table[{value!r}], and leave it out of X."
            )
    targets, previous = split_targets(arguments.X, arguments.y), list[FittedModel]()
    datasets, metrics = _prepare_targets(
        estimator,
        arguments,
        targets,
        time_column=estimator.time_column,
        column_types=estimator.column_types,
        ignore=estimator.ignore,
        allows_text=not estimator.exportable,
    )
    if estimator.warm_start and estimator.__sklearn_is_fitted__():
        previous = _get_previous_models(estimator, "A warm start")
        if len(previous) != len(targets):
            raise ValueError(
                f"A warm start needs the {len(previous)} targets of the first fit, but y has "
                f"{len(targets)}."
            )

    def save_checkpoint(models: list[FittedModel]) -> None:
        from pipeseer.model.inspection.importance import remove_validation_rows

        # Measuring the importances would take time from the search.
        models = [remove_validation_rows(model, with_importance=False) for model in models]
        checkpoint = set_fitted_models(copy.copy(estimator), _finish(models, targets, previous))
        checkpoint.save(estimator.checkpoint or "")

    config = FitConfig.from_estimator(estimator)
    callback = None if estimator.checkpoint is None else save_checkpoint
    models = run_fits(config, datasets, arguments.X, metrics, start_time, previous, callback)
    return _finish(models, targets, previous)


def refit_models(estimator: AutoEstimator, arguments: FitArguments) -> list[FittedModel]:
    previous = _get_previous_models(estimator, "refit")
    targets = match_targets(arguments.X, arguments.y, [model.target_name for model in previous])
    encoders = [clone(model.ensemble.encoder) for model in previous]
    datasets, metrics = _prepare_targets(estimator, arguments, targets, encoders=encoders)
    config = FitConfig.from_estimator(estimator)
    return _finish(run_refits(config, datasets, arguments.X, metrics, previous), targets, previous)


def distill_models(models: list[FittedModel], X: Any, time_budget: Any) -> list[FittedModel]:
    """Distill each target's model, in an equal part of `time_budget`."""
    from pipeseer.model.distillation.distiller import distill_model

    if len(models) > 1 and isinstance(time_budget, int | float) and time_budget > 0:
        time_budget /= len(models)
    students = (distill_model(model, X, time_budget) for model in models)
    return [replace(s, summary=replace(s.summary, out_of_fold=None)) for s in students]


def _get_previous_models(estimator: AutoEstimator, action: str) -> list[FittedModel]:
    for child in list_estimators(estimator):
        child._require_fit_metric(action)
    return get_fitted_models(estimator)


def _prepare_targets(
    estimator: AutoEstimator, arguments: FitArguments, targets: list[Any], **options: Any
) -> tuple[list[Dataset], list[Metric]]:
    X, _, sample_weight, groups, X_val, y_val, sample_weight_val = arguments
    datasets = build_datasets(
        X,
        targets,
        classify=isinstance(estimator, ClassifierMixin),
        sample_weight=sample_weight,
        groups=groups,
        pos_label=estimator.pos_label,
        **options,
    )
    names, metrics = list(map(_get_target_name, targets)), []
    columns = [None] * len(names) if y_val is None else match_targets(X_val, y_val, names)
    for index, (dataset, name) in enumerate(zip(datasets, names, strict=True)):
        with name_target_in_errors(name, len(names)):
            datasets[index] = add_validation_set(dataset, X_val, columns[index], sample_weight_val)
            target = dataset.classes, dataset.positive_index
            metrics.append(resolve_metric(estimator.metric, *target, estimator.objective))
    is_multi_label = len(names) > 1 and all(dataset.task == "binary" for dataset in datasets)
    if is_multi_label and metrics[0].spec.averages_classes:
        raise ValueError(
            f"metric {metrics[0].name!r} would average over both classes of each label, unlike "
            "scikit-learn's multi-label average. Pass a binary metric such as 'f1', whose mean "
            "over the labels is the macro average."
        )
    return datasets, metrics


def _finish(
    models: list[FittedModel], targets: list[Any], previous: Sequence[FittedModel]
) -> list[FittedModel]:
    """Add the targets' names, and carry over the thresholds that the user set."""
    finished = []
    old_models: Sequence[FittedModel | None] = list(previous) or [None] * len(models)
    for model, y, old in zip(models, targets, old_models, strict=True):
        name = _get_target_name(y) or (old.target_name if old else None)
        finished.append(keep_custom_threshold(replace(model, target_name=name), old))
    return finished


def _get_target_name(y: Any) -> str | None:
    name = getattr(y, "name", None)
    return None if name is None else str(name)

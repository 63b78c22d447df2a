"""An estimator with several targets delegates to `estimators_`, which have one target each."""

import copy
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from inspect import signature
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from pipeseer.data.findings import DataDiagnostics
from pipeseer.data.multi_target import match_targets, name_target_in_errors, stack_targets
from pipeseer.data.table import Table
from pipeseer.model.fitted_model import FittedModel

if TYPE_CHECKING:
    from pipeseer.estimators.base import AutoEstimator

FITTED_ATTRIBUTES = frozenset(
    {"blend_", "estimators_", "findings_", "metric_", "positive_", "record_", "target_name_"}
)

Results = dict[Any, Any]  # By target name.


def list_estimators(estimator: AutoEstimator) -> list[AutoEstimator]:
    """Return the estimator of each target, with the current parameters of `estimator`."""
    if not hasattr(estimator, "estimators_"):
        return [estimator]
    state = {key: value for key, value in vars(estimator).items() if key not in FITTED_ATTRIBUTES}
    for child in estimator.estimators_:
        child.__dict__.update(state)
    return estimator.estimators_


def get_fitted_models(estimator: AutoEstimator) -> list[FittedModel]:
    return [child._get_fitted_model() for child in list_estimators(estimator)]


def set_fitted_models[T: AutoEstimator](estimator: T, models: Sequence[FittedModel]) -> T:
    """Replace the fitted state of `estimator` with a model for each target."""
    for name in FITTED_ATTRIBUTES:
        estimator.__dict__.pop(name, None)
    if len(models) == 1:
        return estimator._set_fitted_model(models[0])
    estimator.estimators_ = [copy.copy(estimator)._set_fitted_model(model) for model in models]
    estimator.findings_, estimator.metric_ = _merge_findings(models), models[0].metric.name
    estimator.target_name_ = None
    return estimator


def for_each_target[F: Callable[..., Any]](
    combine: Callable[[Results], Any], shares_table: bool = False
) -> Callable[[F], F]:
    """Extend a method of one target to several, by passing each target's result to `combine`.

    An argument `y` is split into its columns. With `shares_table`, `X` is parsed only once.
    """

    def decorate(method: F) -> F:
        method_signature = signature(method)

        @wraps(method)
        def dispatch(self: AutoEstimator, *args: Any, **kwargs: Any) -> Any:
            if not hasattr(self, "estimators_"):
                return method(self, *args, **kwargs)
            arguments = method_signature.bind(self, *args, **kwargs).arguments
            estimators = {child.target_name_: child for child in list_estimators(self)}
            overrides: list[dict[str, Any]] = [{} for _ in estimators]
            if "y" in arguments:
                columns = match_targets(arguments["X"], arguments["y"], list(estimators))
                overrides = [{"y": column} for column in columns]
            if shares_table:
                arguments["X"] = Table(arguments["X"])
            results = {}
            for (name, child), override in zip(estimators.items(), overrides, strict=True):
                with name_target_in_errors(name, len(estimators) if override else 1):
                    results[name] = method(**arguments | override | {"self": child})
            return combine(results)

        return cast(F, dispatch)

    return decorate


def list_results(results: Results) -> list[Any]:
    return list(results.values())


def stack_results(results: Results) -> np.ndarray:
    return stack_targets(list_results(results))


def average_results(results: Results) -> Any:
    return np.mean(list_results(results), axis=0)


def stack_values_or_list_probabilities(results: Results) -> Any:
    arrays = list_results(results)
    return stack_targets(arrays) if arrays[0].ndim == 1 else arrays


def concatenate_rows(results: Results) -> pd.DataFrame:
    """Prepend a `target` column. The index restarts for each target."""
    return pd.concat(results, names=["target", None]).reset_index("target")


def concatenate_frames(results: Results) -> pd.DataFrame:
    return pd.concat(results, axis=1, names=["target", None])


def combine_evaluations(results: Results) -> Any:
    """Average the metrics that every target has, or concatenate the targets' `SegmentScores`."""
    first = next(iter(results.values()))
    if isinstance(first, dict):
        names = [name for name in first if all(name in scores for scores in results.values())]
        return {name: float(np.mean([s[name] for s in results.values()])) for name in names}
    tables = {
        field: pd.concat({key: getattr(r, field) for key, r in results.items()}, names=["target"])
        for field in ("scores", "gaps")
    }
    return replace(first, **tables)


def _merge_findings(models: Sequence[FittedModel]) -> DataDiagnostics:
    """A note that not all targets have is prefixed with its target's name."""
    first, tasks = models[0].findings, {model.findings.task for model in models}
    task = "multi-output regression" if "regression" in tasks else "multi-output classification"
    counts = Counter(text for m in models for text in {note.text for note in m.findings.notes})
    notes = [note for note in first.notes if counts[note.text] == len(models)]
    notes += [
        replace(note, text=f"Target {model.target_name!r}: {note.text}")
        for model in models
        for note in model.findings.notes
        if counts[note.text] < len(models)
    ]
    title: Any = "multi-label" if tasks == {"binary"} else task  # For display, so not a `Task`.
    return replace(first, task=title, notes=notes)

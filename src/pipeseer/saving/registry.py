"""The pipeseer classes that a model file may instantiate, and the attributes each may have.

A file identifies a class by its unqualified name, so a class can move between modules.
"""

from annotationlib import Format, get_annotations
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from sklearn.base import BaseEstimator

from pipeseer.data.distributions import ColumnDistributions
from pipeseer.data.encoder import TableEncoder
from pipeseer.data.findings import ColumnFinding, DataDiagnostics, Diagnostic, DiagnosticCode
from pipeseer.data.schema import ColumnSchema
from pipeseer.evaluation.shift_splits import Shift
from pipeseer.evaluation.splitting import FoldSplitter
from pipeseer.evaluation.trend import Trend
from pipeseer.model.ensemble import EnsembleMember, QuantileModel, WeightedEnsemble
from pipeseer.model.feature_distribution import FeatureDistribution
from pipeseer.model.fit_summary import (
    BaselineComparison,
    FitSummary,
    Importance,
    LeaderboardEntry,
    OutOfFoldPredictions,
    ShiftScore,
    UnavailableScorer,
    ValidationSample,
)
from pipeseer.provenance.records import Profile, Result, StopReason
from pipeseer.runtime.private_apis import ESTIMATOR_CONFIG_ATTRIBUTES
from pipeseer.saving.trust import UnavailableParameter
from pipeseer.space import primitives
from pipeseer.space.defaults import get_default_parameters
from pipeseer.space.pipeline import Move, PipelineSpec, StepSpec, UnionSpec

State = dict[str, Any]

# Estimators, dataclasses and enums. Those in `space/primitives` are registered automatically.
_CLASSES: tuple[type, ...] = (
    BaselineComparison,
    ColumnDistributions,
    ColumnFinding,
    ColumnSchema,
    DataDiagnostics,
    Diagnostic,
    DiagnosticCode,
    EnsembleMember,
    FeatureDistribution,
    FitSummary,
    FoldSplitter,
    Importance,
    LeaderboardEntry,
    Move,
    OutOfFoldPredictions,
    PipelineSpec,
    Profile,
    QuantileModel,
    Result,
    Shift,
    ShiftScore,
    StepSpec,
    StopReason,
    Trend,
    TableEncoder,
    UnavailableParameter,
    UnavailableScorer,
    UnionSpec,
    ValidationSample,
    WeightedEnsemble,
)


@cache
def build_registry(estimator_classes: tuple[type, ...] = ()) -> Mapping[str, type]:
    """Map each name that a file may contain to its class."""
    registry: dict[str, type] = {}
    for cls in (*_CLASSES, *_iterate_primitive_classes(), *estimator_classes):
        if registry.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"Two registered classes are named {cls.__name__}.")
    return registry


def get_state(instance: Any) -> State:
    """Return the attributes from which `create_instance` restores `instance`."""
    if is_dataclass(instance):
        return {f.name: getattr(instance, f.name) for f in fields(instance) if f.init}
    state = dict(instance.__getstate__() or {})
    _check_attributes(type(instance), state)
    return state


def create_instance(cls: type, state: State) -> Any:
    """Restore an instance. A parameter that `state` lacks takes its default.

    Raises
    ------
    ValueError
        If `state` has a key that `cls` does not declare.
    """
    _check_attributes(cls, state)
    if is_dataclass(cls):
        return cls(**state)
    instance: Any = object.__new__(cls)
    instance.__setstate__(get_default_parameters(cls) | state)
    return instance


@cache
def get_attribute_names(cls: type) -> frozenset[str]:
    """Return the attributes that `cls` or a base class annotates or assigns to `self`."""
    if is_dataclass(cls):
        return frozenset(field.name for field in fields(cls) if field.init)
    names = set(ESTIMATOR_CONFIG_ATTRIBUTES)
    for base in cls.__mro__[:-1]:
        names.update(
            vars(base).get("__static_attributes__", ()), get_annotations(base, format=Format.STRING)
        )
    return frozenset(names)


def _check_attributes(cls: type, names: Iterable[str]) -> None:
    if unknown := sorted(set(names) - get_attribute_names(cls)):
        raise ValueError(f"{cls.__name__} declares no attribute {', '.join(map(repr, unknown))}")


def _iterate_primitive_classes() -> Iterator[type]:
    for module in iter_modules(primitives.__path__, f"{primitives.__name__}."):
        for value in vars(import_module(module.name)).values():
            is_defined_here = isinstance(value, type) and value.__module__ == module.name
            if is_defined_here and (issubclass(value, BaseEstimator) or is_dataclass(value)):
                yield value

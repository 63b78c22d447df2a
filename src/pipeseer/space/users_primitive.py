"""Primitives that wrap a user's scikit-learn estimator."""

from collections.abc import Iterable
from functools import partial
from zlib import crc32

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor

from pipeseer.space.grammar.parsing import INCLUDE
from pipeseer.space.grammar.production import (
    DEFAULT,
    NOTHING,
    GrammarError,
    HyperparameterValue,
    Production,
)
from pipeseer.space.pipeline import Value
from pipeseer.space.primitive import CLASSIFICATION, REGRESSION, PrimitiveSpec
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.space.syntax import is_literal
from pipeseer.tasks.objectives import OBJECTIVES


def create_user_primitive(name: str, estimator: BaseEstimator) -> PrimitiveSpec:
    """Wrap `estimator`. The version is a hash of its parameters, so stored runs never mix."""
    if not isinstance(name, str) or not name.isidentifier():
        raise GrammarError(f"name must consist of letters, digits and '_'; got {name!r}")
    if name in BUILTIN_PRIMITIVES or name in (DEFAULT, INCLUDE, NOTHING) or is_literal(name):
        raise GrammarError(f"name={name!r} is reserved; choose another name for the primitive")
    if isinstance(estimator, type) or not hasattr(estimator, "__sklearn_tags__"):
        raise TypeError(
            f"the primitive {name!r} must be an instance of a scikit-learn estimator, "
            f"such as Ridge(), not {estimator!r}"
        )
    make = partial(_clone_estimator, clone(estimator))
    version = crc32(f"{type(estimator)}{sorted(estimator.get_params().items())}".encode())
    if is_classifier(estimator) or is_regressor(estimator):
        tasks = CLASSIFICATION if is_classifier(estimator) else REGRESSION
        # Its loss is the user's choice, so it is a candidate under every objective.
        return PrimitiveSpec(name, "learner", make, tasks, frozenset(OBJECTIVES), version=version)
    if hasattr(estimator, "transform"):
        return PrimitiveSpec(name, "transformer", make, version=version)
    raise TypeError(
        f"the primitive {name!r} is not a classifier, regressor or transformer: its class must "
        f"inherit ClassifierMixin or RegressorMixin, before BaseEstimator, or have `transform`"
    )


def create_value_productions(
    symbol: str, values: Iterable[Value], source_location: str
) -> list[Production]:
    """Create one production for each of a hyperparameter's values."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise GrammarError(f"{source_location}: expected a list of values, not {values!r}")
    scalars = [value.item() if isinstance(value, np.generic) else value for value in values]
    if not scalars:
        raise GrammarError(f"{source_location}: the list of values is empty")
    for value in scalars:
        if value is not None and type(value) not in (bool, int, float, str):
            raise GrammarError(
                f"{source_location}: {value!r} is not a number, string, boolean or None"
            )
    return [Production(symbol, HyperparameterValue(value), source_location) for value in scalars]


def _clone_estimator(estimator: BaseEstimator, objective: str) -> BaseEstimator:
    return clone(estimator)

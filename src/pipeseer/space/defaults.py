"""Constructor defaults of estimators."""

import inspect
from functools import cache
from typing import Any

_get_signature: Any = cache(inspect.signature)


def get_default_parameters(cls: type) -> dict[str, Any]:
    parameters = _get_signature(cls).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def get_changed_parameters(estimator: Any) -> dict[str, Any]:
    """Return the parameters that differ from their defaults, in the constructor's order."""
    defaults, values = get_default_parameters(type(estimator)), estimator.get_params(deep=False)
    order = [name for name in _get_signature(type(estimator)).parameters if name in values]
    return {
        name: values[name]
        for name in dict.fromkeys([*order, *values])
        if name not in defaults or not _is_same(values[name], defaults[name])
    }


def _is_same(value: Any, default: Any) -> bool:
    return value is default or (type(value) is type(default) and repr(value) == repr(default))

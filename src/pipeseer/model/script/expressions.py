"""Render unfitted estimators and their parameters as Python source."""

import inspect
import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline, make_union

from pipeseer.model.script.definitions import Namespace, Origin
from pipeseer.space.defaults import get_changed_parameters, get_default_parameters

LINE_WIDTH = 100


class UnrepresentableValueError(ValueError):
    """The value cannot be written as a Python expression."""


@dataclass(frozen=True)
class Group:
    """A comma-separated list of items between brackets."""

    opening: str
    items: list[Group | str]
    closing: str

    def __str__(self) -> str:
        return self.opening + ", ".join(map(str, self.items)) + self.closing


Expression = Group | str


def format_expression(expression: Expression, indent: int = 0) -> str:
    """Format on one line if it fits, otherwise one item per line. Long flat lists are wrapped."""
    line, margin = str(expression), " " * indent
    if isinstance(expression, str) or indent + len(line) < LINE_WIDTH:
        return margin + line
    lines = [format_expression(item, indent + 4) + "," for item in expression.items]
    if len(lines) > 12 and all(isinstance(item, str) for item in expression.items):
        lines = list(_wrap_items(lines))
    return "\n".join([margin + expression.opening, *lines, margin + expression.closing])


def add_prefix(prefix: str, expression: Expression) -> Expression:
    if isinstance(expression, str):
        return prefix + expression
    return replace(expression, opening=prefix + expression.opening)


def iter_internal_classes(value: Any) -> Iterator[type]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from iter_internal_classes(item)
    elif _is_internal_dataclass(value):
        yield type(value)
        yield from iter_internal_classes(_get_changed_fields(value))
    elif hasattr(value, "get_params") and not isinstance(value, type):
        if Origin(type(value).__module__).is_internal:
            yield type(value)
        yield from iter_internal_classes(value.get_params(deep=False))


def build_expression(value: Any, namespace: Namespace) -> Expression:
    """Build the expression for `value`, adding the imports that it needs to `namespace`."""

    def build_items(items: Iterable[Any]) -> list[Expression]:
        return [build_expression(item, namespace) for item in items]

    def build_call(function: Any, *args: Any, **kwargs: Any) -> Group:
        keywords = [
            add_prefix(f"{key}=", build_expression(v, namespace)) for key, v in kwargs.items()
        ]
        return Group(
            f"{_import_reference(function, namespace)}(", [*build_items(args), *keywords], ")"
        )

    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, str):
        text = str.__repr__(value)
        return text if '"' in text else f'"{text[1:-1]}"'
    if value is None or type(value) in (bool, int, float, bytes, range, slice):
        return repr(value)
    if isinstance(value, list):
        return Group("[", build_items(value), "]")
    if isinstance(value, tuple):
        return (
            f"({build_items(value)[0]},)"
            if len(value) == 1
            else Group("(", build_items(value), ")")
        )
    if isinstance(value, dict):
        pairs = zip(build_items(value), build_items(value.values()), strict=True)
        return Group("{", [add_prefix(f"{key}: ", item) for key, item in pairs], "}")
    if isinstance(value, np.ndarray):
        return Group("np.array(", [*build_items([value.tolist()]), f'dtype="{value.dtype}"'], ")")
    if isinstance(value, type | np.ufunc) or inspect.isroutine(value):
        return _import_reference(value, namespace)
    if _is_internal_dataclass(value):
        return build_call(type(value), **_get_changed_fields(value))
    if hasattr(value, "get_params"):
        params = get_changed_parameters(value)
        if (
            type(value) is Pipeline
            and list(params) == ["steps"]
            and _has_default_step_names(value.steps)
        ):
            return build_call(make_pipeline, *(step for _, step in value.steps))
        if type(value) is FeatureUnion and list(params) == ["transformer_list"]:
            return build_call(make_union, *(branch for _, branch in value.transformer_list))
        return build_call(type(value), **params)
    if hasattr(value, "get_n_splits"):
        return build_call(type(value), **_get_splitter_parameters(value))
    raise UnrepresentableValueError(
        f"a value of type {type(value).__name__} cannot be written as source"
    )


def _is_internal_dataclass(value: Any) -> bool:
    return is_dataclass(type(value)) and Origin(type(value).__module__).is_internal


def _get_changed_fields(instance: Any) -> dict[str, Any]:
    values = ((field, getattr(instance, field.name)) for field in fields(instance))
    return {field.name: value for field, value in values if repr(value) != repr(field.default)}


def _has_default_step_names(steps: list[tuple[str, Any]]) -> bool:
    """Check for `make_pipeline` names. Nested parameters may refer to other names."""
    return [name for name, _ in steps] == list(make_pipeline(*dict(steps).values()).named_steps)


def _get_splitter_parameters(splitter: Any) -> dict[str, Any]:
    """Read a splitter's parameters from its attributes and, if it is repeated, `cvargs`."""
    if type(splitter) is PredefinedSplit:
        return {"test_fold": splitter.test_fold.tolist()}
    attributes = vars(splitter) | getattr(splitter, "cvargs", {})
    defaults = get_default_parameters(type(splitter))
    names = list(inspect.signature(type(splitter)).parameters)
    if missing := [name for name in names if name not in attributes]:
        raise UnrepresentableValueError(
            f"{type(splitter).__name__} has no attribute for its parameter {missing[0]}"
        )
    return {
        n: attributes[n] for n in names if n not in defaults or attributes[n] is not defaults[n]
    }


def _import_reference(target: Any, namespace: Namespace) -> str:
    """Import a class or function from the shallowest module that exports it."""
    name, module_name = target.__name__, getattr(target, "__module__", None)
    module_names = (
        [module_name] if module_name else ["numpy", "scipy.special"]
    )  # Some ufuncs lack it.
    if Origin(module_names[0]).is_internal or module_name == "builtins":
        return name
    for parts in (path.split(".") for path in module_names if path != "__main__"):
        for module in (".".join(parts[:size]) for size in range(1, len(parts) + 1)):
            if getattr(sys.modules.get(module), name, None) is target:
                return namespace.import_object(Origin(module, name))
    raise UnrepresentableValueError(
        f"a script cannot import {getattr(target, '__qualname__', name)}: define it at the top "
        "level of an importable module"
    )


def _wrap_items(lines: list[str]) -> Iterator[str]:
    current = lines[0]
    for line in lines[1:]:
        if len(current) + len(line.strip()) >= LINE_WIDTH:
            yield current
            current = line
        else:
            current += " " + line.strip()
    yield current

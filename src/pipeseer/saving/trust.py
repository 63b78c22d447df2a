"""What a model file may not do: run untrusted code, or direct a later fit to a path it names."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
from sklearn.pipeline import Pipeline

from pipeseer.saving.archive import ModelFileError

OPTIONAL_PARAMETERS = frozenset({"metric", "cv", "grammar"})
"""Prediction needs none of these, so a model loads even if their types are unavailable."""

_CACHE_PARAMETER = re.compile(r"(\w*__)?memory")
_SEARCH_SPACE_PARAMETERS = ("param_grid", "param_distributions")


class UnavailableTypeError(Exception):
    """A value refers to a type that is not trusted, or that cannot be imported."""


@dataclass(frozen=True, repr=False)
class UnavailableParameter:
    """Replaces a scorer, splitter or grammar that `load` could not restore. Using it raises."""

    parameter: str
    remedy: str
    name: str = ""

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ModelFileError(self._format_message())

    split = get_n_splits = __call__

    def __repr__(self) -> str:
        return f"<{self._format_message()}>"

    def _format_message(self) -> str:
        return (
            f"The model was loaded without its `{self.parameter}`. {self.remedy} You can also "
            f"pass it again with set_params({self.parameter}=...)."
        )


def describe_unavailable_types(untrusted: Collection[str], missing: Collection[str]) -> str:
    if not untrusted:
        return f"The file needs {', '.join(sorted(missing))}, which cannot be imported here."
    names = sorted(untrusted)
    flags = " ".join(f"--trust {name}" for name in names)
    return (
        f"The file contains types that could run their own code: {', '.join(names)}. If you trust "
        f"them and the file, pass trusted={names} to load (on the command line, {flags})."
    )


def disable_file_access(value: Any) -> None:
    """Remove the cache directories of the scikit-learn estimators in `value`.

    An estimator with `memory=` unpickles files from that directory when it is fitted. A cache does
    not change any result, so it is dropped. A vectorizer that reads files is rejected.
    """
    for instance in _iterate_instances(value, set()):
        state = vars(instance)
        if _has_cache(instance):
            state["memory"] = None
        if "input" in _get_constraints(instance) and state.get("input") == "filename":
            raise ValueError(f"its {type(instance).__name__} has input='filename'")
        for grids in filter(None, map(state.get, _SEARCH_SPACE_PARAMETERS)):
            for grid in [grids] if isinstance(grids, dict) else grids:
                if any(_CACHE_PARAMETER.fullmatch(str(name)) for name in grid):
                    raise ValueError(f"its {type(instance).__name__} searches over `memory`")


def check_hyperparameters(estimators: Iterable[Any], texts: Iterable[str]) -> None:
    """Reject grammar or pipeline `texts` that give one of the custom `estimators` a cache."""
    if not any(map(_has_cache, _iterate_instances(list(estimators), set()))):
        return
    if any(re.search(rf"\b{_CACHE_PARAMETER.pattern}=", text) for text in texts):
        raise ValueError("its grammar or leaderboard sets the hyperparameter `memory`")


def _get_constraints(instance: Any) -> Collection[str]:
    return getattr(type(instance), "_parameter_constraints", ())


def _has_cache(instance: Any) -> bool:
    return isinstance(instance, Pipeline) or "memory" in _get_constraints(instance)


def _iterate_instances(value: Any, visited_ids: set[int]) -> Iterator[Any]:
    """Yield every object with attributes that is reachable from `value`."""
    if id(value) in visited_ids or isinstance(value, type | str | int | float):
        return
    visited_ids.add(id(value))
    children: list[Any] = []
    if isinstance(value, dict):
        children += value.values()
    elif isinstance(value, list | tuple | set | frozenset):
        children += value
    elif isinstance(value, np.ndarray) and value.dtype == object:
        children += value.flat
    elif isinstance(value, partial):
        children += [value.func, value.args, value.keywords]
    if isinstance(getattr(value, "__dict__", None), dict):
        yield value
        children += vars(value).values()
    for child in children:
        yield from _iterate_instances(child, visited_ids)

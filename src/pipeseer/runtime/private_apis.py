"""Access to private scikit-learn names, so that a change there breaks only this module."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.validation import _num_samples as count_samples

__all__ = [
    "ESTIMATOR_CONFIG_ATTRIBUTES",
    "HasMethods",
    "Interval",
    "ScorerParts",
    "StrOptions",
    "count_samples",
    "get_score_function",
    "get_scorer_parts",
    "has_output_config",
    "safe_indexing",
    "update_scorer_kwargs",
]

# Set by `set_output` and by `set_fit_request` and its siblings.
ESTIMATOR_CONFIG_ATTRIBUTES = ("_sklearn_output_config", "_metadata_request")


class ScorerParts(NamedTuple):
    """The arguments of `make_scorer`. `sign` is -1 for `greater_is_better=False`."""

    function: Callable[..., float]
    sign: int
    kwargs: dict[str, Any]
    response_method: str | list[str] | tuple[str, ...]


def get_scorer_parts(scorer: object) -> ScorerParts | None:
    """Return the parts of a scorer from `make_scorer` or `get_scorer`, and None for others."""
    names = ("_score_func", "_sign", "_kwargs", "_response_method")
    if not hasattr(scorer, "_score_func"):
        return None
    return ScorerParts(*(getattr(scorer, name) for name in names))


def get_score_function(scorer_name: str) -> Callable[..., float]:
    """Return the metric function of the scikit-learn scorer `scorer_name`."""
    return get_scorer(scorer_name)._score_func


def update_scorer_kwargs(scorer: Any, **kwargs: Any) -> None:
    """Add keyword arguments that `scorer` passes to its score function."""
    scorer._kwargs = scorer._kwargs | kwargs


def has_output_config(estimator: object) -> bool:
    """Return whether `set_output` was called on `estimator`."""
    return hasattr(estimator, "_sklearn_output_config")

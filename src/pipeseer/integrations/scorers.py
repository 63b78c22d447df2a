"""Map scikit-learn scorers to pipeseer's metrics, so that other systems' runs are comparable."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt
from operator import neg
from typing import Any

from sklearn.metrics import get_scorer

from pipeseer.tasks.metrics import resolve_metric


@dataclass(frozen=True)
class ScorerMapping:
    """`metric` is a name or a scorer, and `convert` maps the original scorer's value to its own."""

    metric: Any
    convert: Callable[[float], float] = float

    @property
    def name(self) -> str:
        """The name under which the scores are stored."""
        return (
            resolve_metric(self.metric, None, None).name if callable(self.metric) else self.metric
        )


_BUILTIN_MAPPINGS = {
    "roc_auc_ovr": ScorerMapping("roc_auc"),
    "neg_log_loss": ScorerMapping("log_loss", neg),
    "neg_mean_absolute_error": ScorerMapping("mae", neg),
    "neg_root_mean_squared_error": ScorerMapping("rmse", neg),
    "neg_mean_squared_error": ScorerMapping("rmse", lambda score: sqrt(max(0.0, -score))),
}


def list_scorers(scorers: Any) -> list[Any]:
    """Normalize TPOT's `scorers`, which is one scorer or a sequence of them."""
    return [scorers] if isinstance(scorers, str) or callable(scorers) else list(scorers)


def map_scorer(scorer: Any, *, maximize: bool = True) -> ScorerMapping:
    """Map a scorer or its name. With `maximize=False`, it maps to its negation."""
    if not maximize:
        original = get_scorer(scorer)

        def negate_score(estimator: Any, X: Any, y: Any) -> float:
            return -original(estimator, X, y)

        negate_score.__name__ = f"neg_{getattr(scorer, '__name__', scorer)}"
        return ScorerMapping(negate_score, neg)
    identity = ScorerMapping(scorer)
    return _BUILTIN_MAPPINGS.get(scorer, identity) if isinstance(scorer, str) else identity

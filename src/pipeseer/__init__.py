"""AutoML for tables: a strong, explained model in seconds, on time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeseer.estimators import AutoClassifier, AutoRegressor, load
    from pipeseer.estimators.forecaster import AutoForecaster
    from pipeseer.provenance.store import Store
    from pipeseer.ranking.ranker import Ranker, rank
    from pipeseer.ranking.selection import select
    from pipeseer.space.grammar.grammar import Grammar

__all__ = [
    "AutoClassifier",
    "AutoForecaster",
    "AutoRegressor",
    "Grammar",
    "Ranker",
    "Store",
    "load",
    "rank",
    "select",
]

# Names resolve on first use, so that `pipeseer --help` does not wait for scikit-learn.
_HOMES = {
    "AutoClassifier": "estimators",
    "AutoForecaster": "estimators.forecaster",
    "AutoRegressor": "estimators",
    "Grammar": "space.grammar.grammar",
    "Ranker": "ranking.ranker",
    "Store": "provenance.store",
    "load": "estimators",
    "rank": "ranking.ranker",
    "select": "ranking.selection",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

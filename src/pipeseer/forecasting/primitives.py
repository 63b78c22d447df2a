"""The primitives and the grammar of forecasting pipelines."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from sklearn.base import BaseEstimator

from pipeseer.forecasting import chronos, statistical, strategies, transforms
from pipeseer.space.grammar.grammar import Grammar
from pipeseer.space.grammar.parsing import parse_grammar
from pipeseer.space.grammar.validation import validate_productions
from pipeseer.space.primitive import PrimitiveSpec, Role, declare_step
from pipeseer.space.registry import BUILTIN_PRIMITIVES

KNOWN_COVARIATES, CHRONOS_BOLT = "known_covariates", "chronos_bolt"
GLOBAL_LEARNERS = ("lightgbm", "linear", "mlp")
TRANSFORMERS: dict[str, type] = {
    "box_cox": transforms.BoxCox,
    "deseasonalize": transforms.SeasonalAdjustment,
    KNOWN_COVARIATES: transforms.KnownCovariates,
    "direct": strategies.DirectStrategy,
    "recursive": strategies.RecursiveStrategy,
}
LOCAL_MODELS: dict[str, type] = {
    "seasonal_naive": statistical.SeasonalNaive,
    "naive": statistical.Naive,
    "theta": statistical.Theta,
    "ets": statistical.ExponentialSmoothing,
    "tsb": statistical.TeunterSyntetosBabai,
    CHRONOS_BOLT: chronos.ChronosBolt,
}


def _declare_primitive(name: str, role: Role, cls: type) -> PrimitiveSpec:
    def create_estimator(objective: str) -> BaseEstimator:
        return cls()

    return declare_step(name, role, create_estimator)


PRIMITIVES: Mapping[str, PrimitiveSpec] = {
    **{name: _declare_primitive(name, "transformer", cls) for name, cls in TRANSFORMERS.items()},
    **{name: _declare_primitive(name, "learner", cls) for name, cls in LOCAL_MODELS.items()},
    **{name: BUILTIN_PRIMITIVES[name] for name in GLOBAL_LEARNERS},
}


def read_bundled_text(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


@cache
def load_grammar() -> Grammar:
    _, productions = parse_grammar(read_bundled_text("forecasting.grammar"), "forecasting.grammar")
    return Grammar(validate_productions((), productions, PRIMITIVES), PRIMITIVES)

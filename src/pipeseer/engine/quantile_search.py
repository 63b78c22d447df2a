"""Divide a fit's budget between the main ensemble and the ensembles of its quantiles."""

from collections.abc import Callable
from math import inf
from time import monotonic

from pipeseer.model.fitted_model import FittedModel
from pipeseer.space.grammar.production import GrammarError
from pipeseer.tasks.objectives import Objective, Quantile

MAIN_BUDGET_WEIGHT = 1.5  # The time of the main search, relative to that of one quantile's.
CALIBRATION_SECONDS = 0.01  # For each level.


def select_quantile_objectives(levels: list[float], main_objective: Objective) -> list[Quantile]:
    """Return the levels that get a search: the outermost, then the one nearest the median.

    Other levels are combinations of these, so the search time does not depend on their number.
    """
    if not levels:
        return []
    selected = levels[0], levels[-1], min(levels, key=lambda level: abs(level - 0.5))
    objectives = map(Quantile, dict.fromkeys(selected))
    return [objective for objective in objectives if objective != main_objective]


def get_search_seconds(time_budget: float | None, levels: list[float]) -> float:
    """Return the part of `time_budget` that calibrating `levels` leaves."""
    if time_budget is None:
        return inf
    return max(time_budget - CALIBRATION_SECONDS * len(levels), time_budget / 2)


def get_main_fraction(objectives: list[Quantile]) -> float:
    return MAIN_BUDGET_WEIGHT / (MAIN_BUDGET_WEIGHT + len(objectives))


def search_quantiles(
    objectives: list[Quantile],
    search: Callable[[Quantile, float], FittedModel],
    deadline: float,
    min_seconds: float,
    is_interrupted: Callable[[], bool],
) -> list[FittedModel]:
    """Call `search(objective, seconds)` for as many objectives as can get `min_seconds` each."""
    submodels = []
    for index, objective in enumerate(objectives):
        remaining_seconds = deadline - monotonic()
        if is_interrupted() or remaining_seconds < min_seconds:
            break
        seconds = max(remaining_seconds / (len(objectives) - index), min_seconds)
        try:
            submodels.append(search(objective, seconds))
        except GrammarError, KeyboardInterrupt:  # The main ensemble alone still gives quantiles.
            break
    return submodels

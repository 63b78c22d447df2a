"""A model with several targets."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from pipeseer.data.multi_target import match_targets, stack_targets
from pipeseer.model.ensemble import WeightedEnsemble, fit_ensembles


class MultiTargetEnsemble(BaseEstimator):
    """`ensembles` maps the name of each column of `y` to its ensemble."""

    def __init__(self, ensembles: dict[str, WeightedEnsemble]) -> None:
        self.ensembles = ensembles

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        targets = match_targets(X, y, list(self.ensembles))
        fit_ensembles(list(self.ensembles.values()), X, targets, sample_weight, groups)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return stack_targets([ensemble.predict(X) for ensemble in self.ensembles.values()])

    def predict_proba(self, X: Any) -> list[np.ndarray]:
        return [ensemble.predict_proba(X) for ensemble in self.ensembles.values()]

    def predict_quantiles(self, X: Any) -> np.ndarray:
        return stack_targets([item.predict_quantiles(X) for item in self.ensembles.values()])

"""The scikit-learn estimators, and `load`."""

from pipeseer.estimators.base import AutoEstimator
from pipeseer.estimators.classifier import AutoClassifier
from pipeseer.estimators.loading import load
from pipeseer.estimators.regressor import AutoRegressor

__all__ = ["AutoClassifier", "AutoEstimator", "AutoRegressor", "load"]

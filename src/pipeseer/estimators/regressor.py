"""`AutoRegressor`."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from pipeseer.estimators.base import AutoEstimator
from pipeseer.estimators.docstrings import document_estimator
from pipeseer.estimators.multi_target import for_each_target, stack_results
from pipeseer.model.intervals import compute_interval


@document_estimator
class AutoRegressor(RegressorMixin, AutoEstimator):
    """Find an ensemble of pipelines that predicts a number, within a time budget.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> AutoRegressor(time_budget=1).fit(X, y).predict_interval(X[:3]).shape
    (3, 2)
    """

    score = AutoEstimator.score

    @for_each_target(stack_results, shares_table=True)
    def predict_quantiles(self, X: Any) -> np.ndarray:
        """Predict the `quantiles` of the target, calibrated on out-of-fold rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns of the training table.

        Returns
        -------
        quantiles : ndarray of shape (n_samples, n_quantiles) or (n_samples, n_targets, n_quantiles)
            Each row is non-decreasing.
        """
        return self._get_ensemble().predict_quantiles(X)

    @for_each_target(stack_results, shares_table=True)
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Predict conformal intervals, calibrated on the out-of-fold errors.

        A model that was fitted with `quantiles` derives the bounds from them.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns of the training table.
        coverage : float, default=0.9
            The fraction of new rows whose target should lie within its interval.

        Returns
        -------
        bounds : ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and upper bounds.
        """
        model = self._get_fitted_model()
        predictions = model.ensemble.stack_predictions(self.encoder_.transform(X))
        return compute_interval(model, predictions, coverage)

"""`AutoClassifier`."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from pipeseer.estimators.base import AutoEstimator
from pipeseer.estimators.docstrings import document_estimator
from pipeseer.estimators.multi_target import (
    for_each_target,
    get_fitted_models,
    list_results,
    set_fitted_models,
)
from pipeseer.model.threshold import get_threshold, set_threshold


@document_estimator
class AutoClassifier(ClassifierMixin, AutoEstimator):
    """Find a calibrated ensemble of pipelines that predicts a class, within a time budget.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels. With several targets, a list of such arrays.
    threshold_ : float
        For two classes, the probability above which the positive one is predicted. It can be set.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> AutoClassifier(time_budget=1).fit(X, y).predict(X[:2])
    array([0, 0])
    """

    score = AutoEstimator.score

    @for_each_target(list_results, shares_table=True)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict calibrated class probabilities.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            Rows with the columns of the training table.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`. With several targets, a list of such arrays.
        """
        return self._get_ensemble().predict_proba(X)

    @property
    @for_each_target(list_results)
    def classes_(self) -> np.ndarray:
        check_is_fitted(self)
        return self.blend_.classes_

    @property
    @for_each_target(lambda results: np.array(list_results(results)))
    def threshold_(self) -> Any:
        if (threshold := get_threshold(self._get_fitted_model())) is None:
            raise AttributeError(f"threshold_ requires two classes, not {len(self.classes_)}.")
        return threshold

    @threshold_.setter
    def threshold_(self, threshold: Any) -> None:
        models = get_fitted_models(self)
        values = list(threshold) if np.ndim(threshold) == 1 else [threshold] * len(models)
        if len(values) != len(models):
            raise ValueError(f"threshold_ takes one value, or one per target; got {threshold!r}.")
        set_fitted_models(self, list(map(set_threshold, models, values, strict=True)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

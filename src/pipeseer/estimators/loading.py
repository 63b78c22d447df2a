"""`load`."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pipeseer.estimators.base import AutoEstimator
from pipeseer.estimators.classifier import AutoClassifier
from pipeseer.estimators.multi_target import set_fitted_models
from pipeseer.estimators.regressor import AutoRegressor

if TYPE_CHECKING:
    from pipeseer.estimators.forecaster import AutoForecaster

ESTIMATOR_CLASSES = (AutoClassifier, AutoRegressor)


def load(
    path: str | os.PathLike[str], trusted: Iterable[Any] = (), *, recipe_only: bool = False
) -> AutoEstimator | AutoForecaster:
    """Open a model file without running code from it.

    Parameters
    ----------
    path : path
        A file written by `save`, by this release or an earlier one.
    trusted : list of class, function or str, default=()
        Your own primitives and scorers that the file may instantiate.
    recipe_only : bool, default=False
        If True, do not load the fitted pipelines. The model then needs `refit`.

    Returns
    -------
    model : AutoClassifier, AutoRegressor or AutoForecaster
    """
    from pipeseer.saving import load_models
    from pipeseer.saving.archive import read_archive

    manifest, parts = read_archive(path)
    if manifest.get("task") != "forecasting":
        first, *others = load_models(path, manifest, parts, ESTIMATOR_CLASSES, trusted, recipe_only)
        if not others:
            return first
        return set_fitted_models(first, [item._get_fitted_model() for item in (first, *others)])
    if recipe_only:
        raise ValueError(f"{path} is a forecaster, which has no refit: fit it again instead.")
    from pipeseer.estimators.forecaster import AutoForecaster
    from pipeseer.forecasting.model_file import load_forecaster

    return load_forecaster(AutoForecaster, path, manifest, parts)


def load_tabular_model(
    path: str | os.PathLike[str], trusted: Iterable[Any] = (), *, recipe_only: bool = False
) -> AutoEstimator:
    """Like `load`, for callers that need a classifier or a regressor."""
    model = load(path, trusted, recipe_only=recipe_only)
    if not isinstance(model, AutoEstimator):
        raise ValueError(
            f"{path} is a forecaster, but a classifier or a regressor is required. Use "
            "`pipeseer forecast`, or the model's predict method."
        )
    return model

"""Sample random pipelines from TPOT's search spaces, for `pipeseer collect` to record."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from tpot.config import get_search_space
from tpot.config.template_search_spaces import get_template_search_spaces
from tpot.search_spaces.base import SearchSpace
from tpot.search_spaces.pipelines import ChoicePipeline, SequentialPipeline

# Inner learners multiply a pipeline's cost, so they are sampled less often than in TPOT.
SPACE_WEIGHTS = {
    "linear": 0.2,
    "unstacked": 0.33,
    "linear-light": 0.06,
    "graph": 0.07,
    "simple": 0.34,
}
MUTATION_COUNTS = (0, 0, 0, 1, 2)
DEFAULTS_PROBABILITY, RESIZE_PROBABILITY, ENSEMBLE_SIZE_BOUNDS = 0.25, 0.75, (10, 600)
_PRESERVED_PARAMS = ("n_jobs", "random_state", "verbose", "verbosity")


def sample_tpot_pipelines(
    class_count: int, row_count: int, column_count: int, seed: int
) -> Iterator[Any]:
    """Yield unfitted estimators indefinitely. `class_count` is 0 for regression."""
    options = {"n_classes": class_count or None, "n_samples": row_count, "n_features": column_count}
    options["random_state"] = 0

    @cache
    def get_space(name: str) -> SearchSpace:
        if name == "simple":
            return _build_simple_space(bool(class_count), options)
        template, inner_predictors = ("linear", False) if name == "unstacked" else (name, None)
        return get_template_search_spaces(template, bool(class_count), inner_predictors, **options)

    rng = np.random.default_rng(seed)
    while True:
        name = rng.choice(list(SPACE_WEIGHTS), p=list(SPACE_WEIGHTS.values()))
        individual = get_space(name).generate(rng)
        for _ in range(rng.choice(MUTATION_COUNTS)):
            individual.mutate(rng)
        pipeline = individual.export_pipeline()
        yield _vary_learner(pipeline, rng) if name == "simple" else pipeline


def _vary_learner(pipeline: Pipeline, rng: np.random.Generator) -> Pipeline:
    """Sample default hyperparameters and other ensemble sizes, which TPOT's spaces omit."""
    name, learner = pipeline.steps[-1]
    if rng.random() < DEFAULTS_PROBABILITY:
        params = learner.get_params(deep=False)
        learner = type(learner)(**{key: params[key] for key in _PRESERVED_PARAMS if key in params})
    size_param = "max_iter" if "HistGradient" in type(learner).__name__ else "n_estimators"
    if size_param in learner.get_params(deep=False) and rng.random() < RESIZE_PROBABILITY:
        size = round(np.exp(rng.uniform(*np.log(ENSEMBLE_SIZE_BOUNDS))))
        learner.set_params(**{size_param: size})
    return pipeline.set_params(**{name: learner})


def _build_simple_space(classify: bool, options: dict[str, Any]) -> SearchSpace:
    """Build the space of typical manual pipelines: an optional scaler, then one learner."""
    learners = (
        ["classifiers", "SVC", "SVC", "LinearSVC", "GradientBoostingClassifier"]
        if classify
        else ["regressors", "SVR", "SVR", "Ridge", "ElasticNet", "GradientBoostingRegressor"]
    )
    scalers = [
        get_search_space(name, **options) for name in ("Passthrough", "StandardScaler", "scalers")
    ]
    return SequentialPipeline([ChoicePipeline(scalers), get_search_space(learners, **options)])

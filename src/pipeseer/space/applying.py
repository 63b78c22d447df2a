"""Run fitted pipelines without the checks that scikit-learn repeats at every step."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import FeatureUnion, Pipeline

from pipeseer.data.blocks import Blocks


def concatenate_columns(parts: list[Any]) -> Any:
    return sparse.hstack(parts).tocsr() if any(map(sparse.issparse, parts)) else np.hstack(parts)


def apply_transformers(steps: list[tuple[str, Any]], X: Any, memo: dict[int, Any]) -> Any:
    """`memo` holds the outputs for these rows, so that a step that pipelines share runs once."""
    for _, step in steps:
        if id(step) not in memo:
            if isinstance(step, FeatureUnion):
                parts = [
                    apply_transformers(branch.steps, X, memo) for _, branch in step.transformer_list
                ]
                memo[id(step)] = concatenate_columns(parts)
            else:
                output = step.transform(X)
                memo[id(step)] = output.to_numpy() if hasattr(output, "to_numpy") else output
        X = memo[id(step)]
    return X


def pad_missing_classes(shares: np.ndarray, learner: Any, n_classes: int) -> np.ndarray:
    """Probabilities with a column of zeros for each class that the learner never met."""
    if not n_classes or shares.shape[1] == n_classes:
        return shares
    padded = np.zeros((len(shares), n_classes), shares.dtype)
    padded[:, learner.classes_] = shares
    return padded


def predict_learner(learner: Any, X: Any, n_classes: int) -> np.ndarray:
    """`[rows, classes]` probabilities or, if `n_classes` is 0, `[rows]` values."""
    if n_classes:
        return pad_missing_classes(learner.predict_proba(X), learner, n_classes)
    return np.ravel(learner.predict(X))


def predict_pipeline(
    pipeline: Pipeline, blocks: Blocks, n_classes: int, memo: dict[int, Any]
) -> np.ndarray:
    features = apply_transformers(pipeline.steps[:-1], blocks, memo)
    return predict_learner(pipeline.steps[-1][1], features, n_classes)


def offset_seeds(learner: Any, fold: int) -> Any:
    """Gives each fold's learner another seed, so that their mean gains more."""
    for name, seed in learner.get_params().items():
        if name.rpartition("__")[2] == "random_state" and isinstance(seed, int):
            learner.set_params(**{name: seed + fold})
    return learner

"""Learner converters. Each returns float64, with one column per training class or target."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pipeseer.model.onnx_export.graph import Tensor, hstack
from pipeseer.model.onnx_export.trees import convert_forest, convert_lightgbm
from pipeseer.space.primitives.forest import Forest
from pipeseer.space.primitives.gaussian_process import GaussianProcess
from pipeseer.space.primitives.iterative import IterativeLearner
from pipeseer.space.primitives.kernel_ridge import KernelRidge, KernelSolution
from pipeseer.space.primitives.lightgbm import LightGBM
from pipeseer.space.primitives.linear import Linear
from pipeseer.space.primitives.log_target import LogTarget
from pipeseer.space.primitives.mlp import MLP
from pipeseer.tasks.objectives import MAX_LOG_MEAN, get_objective


def _apply_link(learner: IterativeLearner, scores: Tensor) -> Tensor:
    scores = scores.cast(float)
    objective = get_objective(learner.objective)
    if objective.has_log_link:
        return scores.clip(-MAX_LOG_MEAN, MAX_LOG_MEAN).apply("Exp")
    return scores.apply("Softmax") if objective.is_classification else scores


def _add_upcast_constant(X: Tensor, matrix: np.ndarray) -> Tensor:
    """Store a float32 constant and cast it to the dtype of `X` at run time, to halve its size."""
    return X.graph.add_constant(matrix).cast(X.dtype)


def convert_linear(learner: Linear, X: Tensor) -> Tensor:
    return _apply_link(learner, X.cast(float) @ learner.coef_ + learner.intercept_)


def convert_mlp(learner: MLP, X: Tensor) -> Tensor:
    gain, frequency, phase, head, head_bias, *layers = learner.weights_
    if len(frequency):
        X = hstack(
            [X, (X.take_columns(learner.periodic_columns_) * frequency + phase).apply("Sin")]
        )
    hidden = X * gain
    for bias, matrix in zip(layers[: learner.depth], layers[learner.depth :], strict=True):
        preactivation = hidden @ matrix + bias
        hidden = preactivation * (preactivation.apply("Tanh") + 1)
    return _apply_link(learner, hidden @ head + head_bias)


def _compute_center_distances(state: KernelSolution, X: Tensor) -> Tensor:
    """Compute in float64, because small distances suffer from cancellation."""
    points, feature_scales = X.cast(float) - state["mean"], state["projection"]
    points = (
        points * feature_scales
        if feature_scales.ndim == 1
        else points @ _add_upcast_constant(points, feature_scales)
    )
    center_norms = (state["centers"].astype(float) ** 2).sum(axis=1)
    centers = _add_upcast_constant(points, state["centers"])
    cross_terms = points.apply("Gemm", centers, center_norms, alpha=-2.0, transB=1)
    return (cross_terms + (points * points).sum_axis1()).apply("Abs").apply("Sqrt")


def convert_gaussian_process(learner: GaussianProcess, X: Tensor) -> Tensor:
    distances = _compute_center_distances(learner.solution_, X)
    kernel = distances.apply("Neg").apply("Exp") * ((distances / 3 + 1) * distances + 1)
    return kernel @ learner.solution_["coef"] + learner.solution_["intercept"]


def convert_kernel_ridge(learner: KernelRidge, X: Tensor) -> Tensor:
    state = learner.solution_
    distances = _compute_center_distances(state, X)
    kernel = distances.apply("Neg").apply("Exp")
    kernel = kernel * (distances + 1) if learner.smooth else kernel
    values = kernel @ _add_upcast_constant(kernel, state["coef"]) + state["intercept"]
    if "calibration" not in state:
        return values
    linear_weight, log_weight = state["calibration"]
    soft_log = (values * 25).cast(np.float32).apply("Asinh").cast(float)
    return _apply_link(learner, values * linear_weight + soft_log * log_weight)


def convert_log_target(learner: LogTarget, X: Tensor) -> Tensor:
    logs = convert_learner(learner.estimator_, X)
    return logs.clip(learner.low_, learner.high_).apply("Exp") - learner.shift_


LEARNER_CONVERTERS: dict[type, Callable[[Any, Tensor], Tensor]] = {
    Linear: convert_linear,
    MLP: convert_mlp,
    KernelRidge: convert_kernel_ridge,
    GaussianProcess: convert_gaussian_process,
    Forest: convert_forest,
    LightGBM: lambda learner, X: _apply_link(learner, convert_lightgbm(learner, X)),
    LogTarget: convert_log_target,
}


def convert_learner(learner: Any, X: Tensor, n_classes: int = 0) -> Tensor:
    """Return `[rows, classes]` probabilities, or `[rows, 1]` values if `n_classes` is 0."""
    outputs = LEARNER_CONVERTERS[type(learner)](learner, X.cast(np.float32))
    if n_classes:
        class_indices = learner.classes_
        return (
            outputs
            if len(class_indices) == n_classes
            else outputs @ np.eye(n_classes)[class_indices]
        )
    if isinstance(learner, IterativeLearner):
        outputs = outputs * learner.target_scale_ + learner.target_center_
        if get_objective(learner.objective).has_log_link:
            return outputs.clip(*learner.prediction_bounds_)
    return outputs

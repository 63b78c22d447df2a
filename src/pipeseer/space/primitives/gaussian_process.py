"""Gaussian process regression with a learned length scale for each column."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import linalg

from pipeseer.runtime.cancellation import check_cancellation
from pipeseer.space.cost import Cost, Params, Statistics, Workload
from pipeseer.space.primitive import REGRESSION, Fidelity, declare_learner
from pipeseer.space.primitives.iterative import IterativeLearner, Stages
from pipeseer.space.primitives.kernel_ridge import (
    KernelSolution,
    compute_distances,
    evaluate_kernel_solution,
    project_rows,
)
from pipeseer.tasks.objectives import OBJECTIVES

LIKELIHOOD_BATCH_SIZE, LIKELIHOOD_ITERATIONS = 160, 40
MAX_FULL_METRIC_COLUMNS = 200
MIN_LOG_NOISE = -13.0  # Keeps the kernel matrix positive definite in float64.


def apply_matern_kernel(distances: np.ndarray) -> np.ndarray:
    """Return the Matern 5/2 kernel, with the constant sqrt(5) absorbed into `distances`."""
    return np.exp(-distances) * (1 + distances * (1 + distances / 3))


def compute_likelihood_gradient(
    points: np.ndarray, residuals: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, float]:
    """Differentiate the negative log marginal likelihood, with the signal variance profiled out.

    Returns the gradient with respect to `points`, and to the logarithm of a factor on `noise`.
    """
    distances = compute_distances(points, points)
    precision = np.linalg.inv(apply_matern_kernel(distances) + np.diag(noise))
    coef = precision @ residuals
    signal_variance = coef @ residuals / len(points) + 1e-12
    kernel_gradient = precision - np.outer(coef, coef / signal_variance)
    noise_gradient = kernel_gradient.diagonal() @ noise / 2
    kernel_gradient *= np.exp(-distances) * (1 + distances) / 3
    return kernel_gradient @ points - kernel_gradient.sum(axis=1)[:, None] * points, noise_gradient


class GaussianProcess(IterativeLearner):
    """Predicts the posterior mean given at most `max_rows` rows, in a single step.

    Adam maximizes the marginal likelihood of minibatches over the noise variance and one length
    scale per column. If `full_metric`, it also learns a linear map of the scaled columns.
    Minibatches alternate between random rows, which determine long length scales, and the nearest
    neighbors of one row, which determine short ones and the noise.
    """

    max_steps = 1

    def __init__(
        self,
        objective: str = "squared_error",
        steps: int = 1,
        full_metric: bool = False,
        max_rows: int = 3000,
        random_state: int = 0,
    ) -> None:
        self.objective = objective
        self.steps = steps
        self.full_metric = full_metric
        self.max_rows = max_rows
        self.random_state = random_state

    def _train(self, X: Any, y: np.ndarray, weight: np.ndarray, X_valid: Any) -> Stages:
        rng = np.random.default_rng(self.random_state)
        rows = rng.permutation(len(X))[: self.max_rows]
        X, y, weight = (array[rows].astype(float) for array in (X, y, weight))
        mean, intercept = X.mean(axis=0), np.average(y, weights=weight, keepdims=True)
        X, residuals = X - mean, y - intercept
        projection, noise = self._maximize_likelihood(X, residuals, weight, rng)
        centers = project_rows(X, projection)
        kernel = np.diag(noise / weight)
        for start in range(0, len(X), 128):  # The factorization reads only the lower triangle.
            end = start + 128
            distances = compute_distances(centers[start:end], centers[:end])
            kernel[start:end, :end] += apply_matern_kernel(distances)
        lower = np.linalg.cholesky(kernel)  # Unlike SciPy's, it releases the GIL.
        coef = linalg.cho_solve((lower.T, False), residuals[:, None], check_finite=False)
        # The Cholesky factor also gives each row's residual, given the preceding rows.
        sequential, tail = lower.diagonal() * (coef[:, 0] @ lower), slice(len(X) // 3, None)
        intercept = intercept + self._objective.compute_offset(sequential[tail], weight[tail])
        del kernel, lower
        self._latest = KernelSolution(
            mean=mean, projection=projection, centers=centers, coef=coef, intercept=intercept
        )
        self.steps_ = 1
        if X_valid is None:
            yield None
        else:
            yield evaluate_kernel_solution(self._latest, apply_matern_kernel, X_valid.astype(float))

    def _maximize_likelihood(
        self, X: np.ndarray, residuals: np.ndarray, weight: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """Return the projection of the columns, and the ratio of noise to signal variance."""
        row_count, column_count = X.shape
        batch_size = min(row_count, LIKELIHOOD_BATCH_SIZE)
        prior_weight = batch_size / row_count
        is_full = self.full_metric and column_count <= MAX_FULL_METRIC_COLUMNS
        # The logarithms of the column scales, then of the noise.
        logs = np.full(column_count + 1, -0.5 * np.log(2 * X.var(axis=0).sum() + 1e-9))
        logs[-1] = np.log(0.05)
        momentum, second_moment = np.zeros_like(logs), np.zeros_like(logs)
        identity = np.eye(column_count) if is_full else np.ones(column_count)
        mixing, mixing_momentum, mixing_moment = identity.copy(), np.zeros_like(identity), 0.0
        for iteration in range(LIKELIHOOD_ITERATIONS):
            check_cancellation()
            scaled = X * np.exp(logs[:-1])
            points = project_rows(scaled, mixing)
            if iteration % 2 and batch_size < row_count:
                distances = np.square(points - points[rng.integers(row_count)]).sum(axis=1)
                batch = np.argpartition(distances, batch_size)[:batch_size]
            else:
                batch = rng.permutation(row_count)[:batch_size]
            point_gradient, noise_gradient = compute_likelihood_gradient(
                points[batch], residuals[batch], np.exp(logs[-1]) / weight[batch]
            )
            scale_gradient = (project_rows(point_gradient, mixing.T) * scaled[batch]).sum(axis=0)
            scale_gradient += 0.15 * prior_weight * (logs[:-1] - logs[:-1].mean())
            gradient = np.append(scale_gradient, noise_gradient / 2)
            learning_rate = 0.25 * min(1, 2.2 * (1 - iteration / LIKELIHOOD_ITERATIONS))
            decay = max(0.1, 1 / (iteration + 1))
            momentum += 0.3 * (gradient - momentum)
            second_moment += decay * (gradient**2 - second_moment)
            damping = 0.05 * np.sqrt(second_moment.mean()) + 1e-9
            logs -= learning_rate * momentum / (np.sqrt(second_moment) + damping)
            logs[-1] = max(logs[-1], MIN_LOG_NOISE)
            if is_full:
                gradient = scaled[batch].T @ point_gradient
                gradient += 15 * prior_weight * (mixing - identity)
                mixing_momentum += 0.3 * (gradient - mixing_momentum)
                mixing_moment += decay * (np.square(gradient).mean() - mixing_moment)
                step_size = 0.5 * learning_rate / np.sqrt(column_count * mixing_moment + 1e-12)
                mixing -= step_size * mixing_momentum
        return (np.exp(logs[:-1]) * mixing.T).T, float(np.exp(logs[-1]))

    def save_best_iteration(self) -> None:
        self.solution_: KernelSolution = self.__dict__.pop("_latest")

    def _compute_outputs(self, X: Any) -> np.ndarray:
        return evaluate_kernel_solution(self.solution_, apply_matern_kernel, X.astype(float))


def _estimate_cost(params: Params, workload: Workload) -> Cost:
    rows, width, _ = workload
    size = min(rows, params.get("max_rows", 3000))
    likelihood = LIKELIHOOD_ITERATIONS * (2e-3 + size * width * (5e-9 + width * 5e-11))
    pairs = size * (size / 2 + min(rows / 4, 20_000))
    seconds = likelihood + size**3 * 6e-12 + pairs * (8e-9 + width * 3e-11)
    return Cost(seconds, 0, 0, seconds, 24 * size * (size + width) + 4 * rows * width)


def _is_applicable(params: Params, step_names: Collection[str], statistics: Statistics) -> bool:
    return statistics["rows"] <= 10_000 and statistics["numbers"] > 0


PRIMITIVES = [
    declare_learner(
        "gaussian_process",
        create_estimator=GaussianProcess,
        objectives=frozenset(OBJECTIVES),
        tasks=REGRESSION,
        scales_with_rows=False,
        fidelity=Fidelity("max_rows", (3000, 2000, 1400, 1000, 700), has_exact_cost=True),
        row_limit_parameter="max_rows",
        is_applicable=_is_applicable,
        estimate_learner_cost=_estimate_cost,
    )
]

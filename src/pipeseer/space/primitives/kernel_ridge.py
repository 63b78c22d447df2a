"""Kernel ridge regression with a learned distance metric (a recursive feature machine)."""

from collections.abc import Callable, Iterator
from typing import Any, NotRequired, TypedDict

import numpy as np
from scipy import linalg

from pipeseer.runtime.cancellation import check_cancellation
from pipeseer.space.cost import Cost, Params, Workload
from pipeseer.space.primitive import Fidelity, declare_learner
from pipeseer.space.primitives.iterative import IterativeLearner, Stages
from pipeseer.tasks.objectives import OBJECTIVES, softmax

CACHE_CELLS = 48_000


class KernelSolution(TypedDict):
    """Predicts `kernel(project_rows(X - mean, projection), centers) @ coef + intercept`.

    For classification, `calibration` holds the factors of `to_class_probabilities`.
    """

    mean: np.ndarray
    projection: np.ndarray
    centers: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    calibration: NotRequired[list[float]]


def compute_squared_distances(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    [(_, squares)] = iter_squared_distances(A, B, max(len(A), 1))
    return squares


def iter_squared_distances(
    A: np.ndarray, B: np.ndarray, chunk_size: int | None = None
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield chunks of the rows of `A`, each with its squared distances to the rows of `B`.

    The chunks share one buffer, which by default fits the CPU cache.
    """
    chunk_size = chunk_size or max(8, CACHE_CELLS // len(B))
    left = np.column_stack([-2 * A, (A * A).sum(axis=1), np.ones(len(A), A.dtype)])
    right = np.column_stack([B, np.ones(len(B), B.dtype), (B * B).sum(axis=1)])
    buffer = np.empty((min(chunk_size, len(A)), len(B)), np.result_type(left, right))
    for start in range(0, max(len(A), 1), chunk_size):
        check_cancellation()
        rows = slice(start, start + chunk_size)
        squares = np.matmul(left[rows], right.T, out=buffer[: len(left[rows])])
        yield rows, np.abs(squares, out=squares)


def compute_distances(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    squares = compute_squared_distances(A, B)
    return np.sqrt(squares, out=squares)


class KernelRidge(IterativeLearner):
    """A step is one solve, on at most `max_rows` rows, with the L2 penalty `alpha`.

    Between steps, the inputs are rescaled by the fitted function's average gradient outer product:
    its diagonal, or all of it if `full_metric`. The kernel of a distance d is the Laplace kernel
    exp(-d), or if `smooth` the Matern kernel (1 + d) exp(-d). The root mean squared distance
    between rows is 1 / `bandwidth`.

    A regression always estimates the mean. For a quantile, it adds that quantile of the residuals.
    """

    max_steps = 6

    def __init__(
        self,
        objective: str = "squared_error",
        steps: int = 2,
        alpha: float = 0.03,
        bandwidth: float = 2.0,
        smooth: bool = False,
        full_metric: bool = False,
        max_rows: int = 3000,
        random_state: int = 0,
    ) -> None:
        self.objective = objective
        self.steps = steps
        self.alpha = alpha
        self.bandwidth = bandwidth
        self.smooth = smooth
        self.full_metric = full_metric
        self.max_rows = max_rows
        self.random_state = random_state

    def _apply_kernel(self, distances: np.ndarray) -> np.ndarray:
        """Overwrite `distances` with kernel values."""
        factor = distances + 1 if self.smooth else None
        np.exp(np.negative(distances, out=distances), out=distances)
        return distances if factor is None else np.multiply(distances, factor, out=distances)

    def _train(self, X: Any, y: np.ndarray, weight: np.ndarray, X_valid: Any) -> Stages:
        rows = np.random.default_rng(self.random_state).permutation(len(X))[: self.max_rows]
        X, y, weight = X[rows], y[rows], weight[rows]
        targets = self._encode_targets(y)
        intercept = weight @ targets / weight.sum()
        mean = X.mean(axis=0)
        X = X - mean
        is_full = self.full_metric and X.shape[1] <= 500
        projection = np.eye(X.shape[1], dtype=np.float32) if is_full else np.ones_like(mean)
        while True:
            centers = project_rows(X, projection)
            scale = self.bandwidth * float(2 * (centers**2).sum(axis=1).mean()) ** 0.5 or 1.0
            projection, centers = projection / scale, centers / scale
            upper = self._factorize_kernel(centers, self.alpha / weight)
            options = {"lower": True, "check_finite": False}
            whitened = linalg.solve_triangular(upper.T, targets - intercept, **options)
            coef = linalg.solve_triangular(upper.T, whitened, trans="T", **options)
            self._latest = solution = KernelSolution(
                mean=mean, projection=projection, centers=centers, coef=coef, intercept=intercept
            )
            # The Cholesky factor also gives each row's residual, given the preceding rows.
            residuals, tail = whitened * upper.diagonal()[:, None], slice(len(X) // 3, None)
            if self._objective.is_classification:
                sequential = targets - residuals
                solution["calibration"] = fit_calibration(sequential[tail], y[tail], weight[tail])
            else:
                offset = self._objective.compute_offset(residuals[tail, 0], weight[tail])
                solution["intercept"] = intercept + offset
            del upper
            self.steps_ += 1
            yield None if X_valid is None else self._evaluate(solution, X_valid)
            if self.steps_ >= self.steps:
                return
            projection = self._update_projection(projection, centers, coef)

    def _factorize_kernel(self, centers: np.ndarray, ridge: np.ndarray) -> np.ndarray:
        """Return the upper Cholesky factor, computed in blocks because SciPy's holds the GIL."""
        upper = np.empty((len(centers), len(centers)), np.float32)
        for start in range(0, len(centers), 192):
            check_cancellation()
            block = slice(start, start + 192)
            strip = self._apply_kernel(compute_distances(centers[block], centers[start:]))
            np.fill_diagonal(strip, 1 + ridge[block])
            strip -= upper[:start, block].T @ upper[:start, start:]
            corner, failed = linalg.lapack.spotrf(strip[:, : len(strip)], lower=True)
            if failed:
                raise ValueError(
                    f"The kernel matrix is singular with alpha={self.alpha}; raise it."
                )
            np.matmul(linalg.lapack.strtri(corner, lower=True)[0], strip, out=upper[block, start:])
        return upper

    def _update_projection(
        self, projection: np.ndarray, centers: np.ndarray, coef: np.ndarray
    ) -> np.ndarray:
        sample = centers[:600]
        distances = compute_distances(sample, centers)
        slopes = np.exp(-distances)
        if not self.smooth:  # The Laplace kernel is not differentiable at distance 0.
            slopes *= (distances > 2e-3) / (distances + 1e-6)
        # Two classes have opposite gradients, and 12 classes suffice to estimate the metric.
        columns = coef.T[:1] if self.n_outputs_ == 2 else coef.T[:12]
        gradients = np.vstack(
            [slopes @ (c[:, None] * centers) - (slopes @ c)[:, None] * sample for c in columns]
        )
        gradients = project_rows(gradients, projection.T).astype(float)
        if projection.ndim == 1:
            norms = np.sqrt((gradients**2).mean(axis=0))
            return (norms / (norms.max() or 1)).astype(np.float32)
        eigenvalues, eigenvectors = np.linalg.eigh(gradients.T @ gradients)
        scales = np.sqrt(np.maximum(eigenvalues, 0) / (eigenvalues[-1] or 1))
        return (eigenvectors * scales).astype(np.float32)

    def _evaluate(self, solution: KernelSolution, X: np.ndarray) -> np.ndarray:
        values = evaluate_kernel_solution(solution, self._apply_kernel, X)
        if "calibration" in solution:
            return to_class_probabilities(values, *solution["calibration"])
        return values

    def save_best_iteration(self) -> None:
        self.solution_: KernelSolution = self.__dict__.pop("_latest")

    def _compute_outputs(self, X: Any) -> np.ndarray:
        # In float64, a row's result does not depend on how BLAS partitions the batch.
        return self._evaluate(self.solution_, X.astype(float))


def project_rows(X: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """Multiply by a matrix, or by a diagonal matrix that is given as a vector."""
    return X * projection if projection.ndim == 1 else X @ projection


def evaluate_kernel_solution(
    solution: KernelSolution, kernel: Callable[[np.ndarray], np.ndarray], X: np.ndarray
) -> np.ndarray:
    points = project_rows(X - solution["mean"], solution["projection"])
    centers = solution["centers"].astype(X.dtype, copy=False)
    coef = solution["coef"].astype(np.result_type(X, solution["coef"]), copy=False)
    # With many columns, the matrix product dominates, and it is faster on larger chunks.
    chunks = iter_squared_distances(points, centers, 256 if X.shape[1] > 100 else None)
    values = [kernel(np.sqrt(squares, out=squares)) @ coef for _, squares in chunks]
    return np.vstack(values) + solution["intercept"]


def apply_soft_log(values: np.ndarray) -> np.ndarray:
    """Apply a logarithm that extends smoothly to negative values."""
    return np.arcsinh(values * 25)


def to_class_probabilities(values: np.ndarray, linear: float, logarithmic: float) -> np.ndarray:
    return softmax(linear * values + logarithmic * apply_soft_log(values))


def fit_calibration(values: np.ndarray, y: np.ndarray, weight: np.ndarray) -> list[float]:
    """Minimize log loss over the factors of `to_class_probabilities`, by damped Newton steps."""
    terms = np.stack([values.T, apply_soft_log(values.T)]).astype(float)
    observed = terms[:, y, np.arange(len(y))]
    prior_mean, prior_precision = np.array([2.0, 0.3]), np.diag([0.05, 1.0])
    factors = prior_mean
    for _ in range(8):
        probabilities = softmax(np.tensordot(factors, terms, 1).T).T
        expected = (terms * probabilities).sum(axis=1)
        deviations = ((terms - expected[:, None]) * np.sqrt(probabilities * weight)).reshape(2, -1)
        gradient = (expected - observed) @ weight + prior_precision @ (factors - prior_mean)
        step = np.linalg.solve(deviations @ deviations.T + prior_precision, gradient)
        factors = factors - step / max(1, abs(step[0]) / 2, abs(step[1]) / 0.3)
    return factors.tolist()


def _estimate_cost(params: Params, workload: Workload) -> Cost:
    rows, width, outputs = workload.rows, workload.width, workload.outputs
    size = min(rows, params.get("max_rows", 3000))
    pairs = size * (size / 2 + min(rows / 4, 20_000) + 600)
    step = 1e-3 + size**3 * 2.5e-12 + pairs * (1e-9 + (width + outputs) * 1.2e-11)
    step += size * (600 * min(outputs, 12) * width * 1e-11 + outputs * 1e-7)
    return Cost(step, step, 2.5, step, 4 * size * (size + 3 * width + 2400) + 4 * rows * width)


PRIMITIVES = [
    declare_learner(
        "kernel_ridge",
        create_estimator=KernelRidge,
        objectives=frozenset(OBJECTIVES),
        scales_with_rows=False,
        fidelity=Fidelity(
            "max_rows", (6000, 4000, 3000, 2000, 1400, 1000, 700), has_exact_cost=True
        ),
        row_limit_parameter="max_rows",
        estimate_learner_cost=_estimate_cost,
    )
]

"""Ridge and logistic regression along a regularization path."""

from typing import Any

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.linalg import LinearOperator

from pipeseer.space.cost import Cost, Params, Workload
from pipeseer.space.primitive import declare_learner
from pipeseer.space.primitives.iterative import IterativeLearner, Stages, as_dense
from pipeseer.tasks.objectives import OBJECTIVES


def compute_principal_axes(
    X: Any, mean: np.ndarray, fixed_count: int = 0
) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return the indices of the dense columns, their principal axes, and all variances.

    At the dense columns' indices, the variances are those along the axes. Without this rotation, a
    few correlated dense columns dominate L-BFGS, and the sparse columns remain untrained. The
    last `fixed_count` columns are not rotated, so that their coefficients can have bounds.
    """
    sample, variances = X[:: 1 + X.shape[0] // 20_000], np.zeros(X.shape[1])
    columns: Any = slice(None if X.shape[1] <= 600 else 0)
    if sparse.issparse(X):
        counts = np.bincount(sample.indices, minlength=X.shape[1])
        dense_count = min(300, (counts > sample.shape[0] / 20).sum())
        columns = np.argsort(-counts, kind="stable")[:dense_count]
        variances += np.bincount(sample.indices, sample.data**2, X.shape[1]) / sample.shape[0]
    if fixed_count:
        indices = np.arange(X.shape[1])[columns]
        columns = indices[indices < X.shape[1] - fixed_count]
        variances[-fixed_count:] = as_dense(sample[:, -fixed_count:]).var(axis=0)
    centered = as_dense(sample[:, columns]) - mean[columns]
    variances[columns], axes = np.linalg.eigh(centered.T @ centered / len(centered))
    return columns, axes, variances


def split_dense_columns(X: Any) -> Any:
    """Return an operator equal to `X` that multiplies a sparse matrix's full columns with BLAS."""
    if not sparse.issparse(X):
        return X
    is_dense = np.bincount(X.indices, minlength=X.shape[1]) > X.shape[0] / 2
    dense_indices, sparse_indices = np.flatnonzero(is_dense), np.flatnonzero(~is_dense)
    dense, remainder = X[:, dense_indices].toarray(), X[:, sparse_indices]

    def multiply(coef: np.ndarray) -> np.ndarray:
        return dense @ coef.take(dense_indices, 0) + remainder @ coef.take(sparse_indices, 0)

    def multiply_transposed(errors: np.ndarray) -> np.ndarray:
        product = np.empty((len(is_dense), *errors.shape[1:]), errors.dtype)
        product[dense_indices], product[sparse_indices] = dense.T @ errors, remainder.T @ errors
        return product

    return LinearOperator(
        X.shape, multiply, multiply_transposed, multiply, X.dtype, multiply_transposed
    )


class Linear(IterativeLearner):
    """Each step divides the L2 penalty by four, and warm-starts from the previous solution."""

    max_steps = 14
    patience = 1
    allows_sparse = True

    def __init__(
        self, objective: str = "squared_error", steps: int = 7, monotonic_count: int = 0
    ) -> None:
        self.objective = objective
        self.steps = steps
        self.monotonic_count = monotonic_count

    def _build_bounds(self, column_count: int) -> Any:
        """Keep the last `monotonic_count` coefficients from decreasing the last output."""
        if not self.monotonic_count:
            return None
        upper = np.full((column_count + 1, self.n_outputs_), np.inf)
        lower = -upper
        lower[-self.monotonic_count :, -1] = upper[-self.monotonic_count :, :-1] = 0
        return optimize.Bounds(lower.ravel(), upper.ravel())

    def _train(self, X: Any, y: np.ndarray, weight: np.ndarray, X_valid: Any) -> Stages:
        objective, (row_count, column_count) = self._objective, X.shape
        targets = np.asfortranarray(self._encode_targets(y))
        mean = np.asarray(X.T @ weight / row_count, dtype=float)
        baseline = objective.apply_link(weight @ targets / row_count)
        # L-BFGS is preconditioned with the principal axes, so that few iterations suffice.
        dense_columns, axes, variances = compute_principal_axes(X, mean, self.monotonic_count)
        bounds = self._build_bounds(column_count)
        iteration_cost = (X.size + 30 * row_count) * self.n_outputs_
        max_cost, max_iterations = (1e7, 5) if sparse.issparse(X) else (3e7, 20)
        iterations = int(np.clip(max_cost // iteration_cost, 3, max_iterations))
        matrix = split_dense_columns(X)

        def unpack_point(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            point = point.reshape(column_count + 1, -1) * scales
            coef = point[1:]
            coef[dense_columns] = axes @ coef[dense_columns]
            return coef.astype(np.float32), (baseline + point[0] - mean @ coef).astype(np.float32)

        def compute_loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            coef, intercept = unpack_point(point)
            outputs = objective.apply_inverse_link(matrix @ coef + intercept)
            errors = objective.compute_gradient(outputs, targets) * weight[:, None]
            total = errors.sum(axis=0)
            gradient = (matrix.T @ errors - np.outer(mean, total)) / row_count + penalty * coef
            gradient[dense_columns] = axes.T @ gradient[dense_columns]
            loss = (weight * objective.compute_smooth_losses(outputs, targets)).mean(dtype=float)
            loss += penalty * float((coef**2).sum()) / 2
            return loss, (np.vstack([total / row_count, gradient]) * scales).ravel()

        solution = np.zeros((column_count + 1, self.n_outputs_))
        options = {"maxiter": iterations, "maxfun": iterations + 3, "ftol": 1e-5, "gtol": 1e-6}
        # Sparse columns have small variances, so stronger penalties would suppress them all.
        strength = 256 / row_count if sparse.issparse(X) else 4 * min(1.0, 4096 / row_count)
        while self.steps_ < self.steps:
            penalty = objective.curvature * strength * 4.0**-self.steps_
            hessian_diagonal = objective.curvature * np.maximum(variances, 0) + penalty
            scales = np.append(objective.curvature, hessian_diagonal)[:, None] ** -0.5
            start = (solution / scales).ravel()
            point = optimize.minimize(
                compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
            ).x
            solution = point.reshape(solution.shape) * scales
            self._latest = coef, intercept = unpack_point(point)
            self.steps_ += 1
            yield (
                None
                if X_valid is None
                else objective.apply_inverse_link(X_valid @ coef + intercept)
            )

    def save_best_iteration(self) -> None:
        self.coef_, self.intercept_ = self.__dict__.pop("_latest")

    def _compute_outputs(self, X: Any) -> np.ndarray:
        # In float64, a row's result does not depend on how BLAS partitions the batch.
        return self._objective.apply_inverse_link(X @ self.coef_.astype(float) + self.intercept_)


def _estimate_cost(params: Params, workload: Workload) -> Cost:
    rows, width, outputs = workload.rows, workload.width, workload.outputs
    iterations = min(max(3e7 / (rows * (width + 30) * outputs), 5), 10)
    step = iterations * (5e-5 + rows * (width * (3e-10 + 5e-11 * outputs) + 6e-9 * outputs))
    start = step + (min(rows, 20_000) * width * (width * 3e-11 + 3e-9) if width <= 600 else 0)
    return Cost(start, step, 6, start, rows * outputs * 30 + 4 * rows * width)


PRIMITIVES = [
    declare_learner(
        "linear",
        create_estimator=Linear,
        objectives=frozenset(OBJECTIVES),
        is_baseline=True,
        keeps_sparse=True,
        scales_with_rows=False,
        monotonic_knots=8,
        estimate_learner_cost=_estimate_cost,
    )
]

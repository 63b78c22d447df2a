"""Gradient-boosted trees, trained by LightGBM."""

from functools import partial
from typing import Any

import numpy as np

from pipeseer.data.lazy_matrix import CHUNK_ROWS, LazyMatrix
from pipeseer.space.cost import Cost, Params, Workload
from pipeseer.space.primitive import Fidelity, declare_learner
from pipeseer.space.primitives.iterative import IterativeLearner, Stages, as_float32
from pipeseer.space.primitives.monotonic import build_constraint_vector
from pipeseer.space.primitives.private_lightgbm import Booster, Dataset, Sequence

LIGHTGBM_OBJECTIVES = {
    "log_loss": "binary",
    "squared_error": "l2",
    "absolute_error": "l1",
    "poisson": "poisson",
    "gamma": "gamma",
    "tweedie": "tweedie",
    "quantile": "quantile",
}
LIGHTGBM_PARAMETER_NAMES = {"tweedie": "tweedie_variance_power", "quantile": "alpha"}


class ChunkSequence(Sequence):
    """Feeds a `LazyMatrix` to LightGBM, which keeps only the binned values."""

    batch_size = CHUNK_ROWS

    def __init__(self, matrix: LazyMatrix) -> None:
        self.matrix = matrix

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return as_float32(self.matrix.read_chunk(rows))


def create_dataset(X: Any, y: np.ndarray, weight: np.ndarray, params: dict[str, Any]) -> Any:
    if not isinstance(X, LazyMatrix):
        return Dataset(X, y, weight=weight, params=params)
    # Without a reference, LightGBM would sample the rows for its bins one call at a time.
    rows = np.random.default_rng(0).permutation(len(X))[: params["bin_construct_sample_cnt"]]
    reference = Dataset(as_float32(X[np.sort(rows)]), params=params)
    return Dataset(ChunkSequence(X), y, reference=reference, weight=weight, params=params)


class LightGBM(IterativeLearner):
    """A step is a boosting round. `leaves` is LightGBM's `num_leaves`."""

    allows_missing = allows_sparse = allows_lazy = True

    def __init__(
        self,
        objective: str = "squared_error",
        steps: int = 100,
        learning_rate: float = 0.1,
        leaves: int = 31,
        min_data_in_leaf: int = 20,
        feature_fraction: float = 1.0,
        bagging_fraction: float = 1.0,
        lambda_l2: float = 0.0,
        max_bin: int = 255,
        extra_trees: bool = False,
        random_state: int = 0,
        monotonic_count: int = 0,
    ) -> None:
        self.objective = objective
        self.steps = steps
        self.learning_rate = learning_rate
        self.leaves = leaves
        self.min_data_in_leaf = min_data_in_leaf
        self.feature_fraction = feature_fraction
        self.bagging_fraction = bagging_fraction
        self.lambda_l2 = lambda_l2
        self.max_bin = max_bin
        self.extra_trees = extra_trees
        self.random_state = random_state
        self.monotonic_count = monotonic_count

    @property
    def patience(self) -> int:  # type: ignore[override]
        return round(5 + 1.2 / self.learning_rate)

    def _build_params(self, row_count: int, column_count: int) -> dict[str, Any]:
        is_multiclass, is_wide = self.n_outputs_ > 2, column_count > 24
        objective = self._objective
        parameter_name = LIGHTGBM_PARAMETER_NAMES.get(objective.family)
        return {
            "objective": "multiclass" if is_multiclass else LIGHTGBM_OBJECTIVES[objective.family],
            **({parameter_name: objective.parameter} if parameter_name else {}),
            "num_class": self.n_outputs_ if is_multiclass else 1,
            "learning_rate": self.learning_rate,
            "num_leaves": self.leaves,
            "min_data_in_leaf": max(1, min(self.min_data_in_leaf, row_count // 20)),
            # Sampling per tree is faster; sampling per node is safer when few columns dominate.
            "feature_fraction" if is_wide else "feature_fraction_bynode": self.feature_fraction,
            "bagging_fraction": self.bagging_fraction if row_count > 20 else 1.0,
            "bagging_freq": 1,
            "lambda_l2": self.lambda_l2,
            # Bounds the first Newton steps for a rare class, or for a mean near 0.
            "max_delta_step": 4.0 if objective.is_classification or objective.has_log_link else 0.0,
            "max_bin": self.max_bin,
            "min_data_in_bin": 1,
            "bin_construct_sample_cnt": max(30 * self.max_bin, 3000, row_count // 40),
            "extra_trees": self.extra_trees,
            "seed": self.random_state,
            "force_col_wise" if row_count < 20_000 or is_wide else "force_row_wise": True,
            "feature_pre_filter": False,
            "metric": "None",
            "num_threads": 1,
            "verbosity": -1,
        }

    def _choose_stride(self, row_count: int, column_count: int) -> int:
        tree_count = self.n_outputs_ if self.n_outputs_ > 2 else 1
        return int(np.clip(1e7 // ((row_count + 5000) * (column_count + 10) * tree_count), 1, 8))

    def _train(self, X: Any, y: np.ndarray, weight: np.ndarray, X_valid: Any) -> Stages:
        params, compute_gradients = self._build_params(*X.shape), None
        if self.monotonic_count:
            params["monotone_constraints"] = build_constraint_vector(
                X.shape[1], self.monotonic_count
            )
            # These two refit each leaf after the tree is grown, which would break the constraints.
            if params["objective"] in ("l1", "quantile"):
                params["objective"] = "none"
                compute_gradients = partial(self._compute_smooth_gradients, y[:, None], weight)
        train = create_dataset(X, y, weight, params)
        booster = self._booster = Booster(params, train)
        del X  # `train` holds the binned values.
        self._text: str | None = None
        latest: list[np.ndarray] = []

        def capture_predictions(predictions: np.ndarray, _: Any) -> list:
            latest[:] = [predictions.astype(np.float32)]
            return []

        if X_valid is not None:
            booster.add_valid(Dataset(X_valid, reference=train, params=params), "valid")
        try:
            while self.steps_ < self.steps:
                for _ in range(min(self.stride_, self.steps - self.steps_)):
                    booster.update(fobj=compute_gradients)
                    self.steps_ += 1
                booster.eval_valid(capture_predictions)
                yield self._reshape_outputs(latest[0]) if latest else None
        finally:
            booster.free_dataset()

    def _compute_smooth_gradients(
        self, targets: np.ndarray, weight: np.ndarray, scores: np.ndarray, _: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return gradients and Hessians for a loss whose own Hessian is 0 almost everywhere."""
        gradients = self._objective.compute_gradient(scores[:, None], targets)[:, 0]
        loss = self._objective.compute_smooth_losses(scores[:, None], targets) @ weight
        # For normal residuals, this is about the inverse Hessian of the expected loss.
        step_size = loss / (0.6 * np.square(gradients) @ weight + 1e-9)
        return min(step_size, 10) * gradients * weight, weight

    def save_best_iteration(self) -> None:
        self.rounds_ = self.steps_

    @property
    def booster_(self) -> Any:
        if self._booster is None:
            self._booster = Booster(model_str=self._text)
        return self._booster

    def get_model_text(self) -> str:
        """Return the saved rounds in LightGBM's text format, which is slow to produce."""
        return self._text or self.booster_.model_to_string(num_iteration=self.rounds_)

    def _compute_outputs(self, X: Any) -> np.ndarray:
        values = self.booster_.predict(X, num_iteration=self.rounds_, num_threads=1)
        return self._reshape_outputs(values)

    def _reshape_outputs(self, values: np.ndarray) -> np.ndarray:
        if self.n_outputs_ == 2:
            return np.column_stack([1 - values, values])
        return values.reshape(-1, self.n_outputs_)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "rounds_" in state:
            state |= {"_booster": None, "_text": self.get_model_text()}
        return state


def _estimate_cost(params: Params, workload: Workload) -> Cost:
    rows, width, outputs = workload.rows, workload.width, workload.outputs
    leaves = min(params.get("leaves", 31), rows / params.get("min_data_in_leaf", 20) / 1.5 + 1)
    bins = min(params.get("max_bin", 255), rows)
    sampled_width = width * (params.get("feature_fraction", 1.0) if width > 24 else 1)
    histograms = rows * (sampled_width + 20) * 5e-10 * leaves**0.3
    step = outputs**0.85 * (2e-5 + histograms + leaves * sampled_width * (bins + 30) * 2.5e-9)
    binning = 1e-3 + width * (min(rows, 30 * bins) * 8e-8 + rows * 3.5e-8)
    memory = rows * (2 * width + 30 + 24 * outputs) + 16 * leaves * width * bins
    rate_times_rounds = 11 * (leaves / 16) ** -0.25 * max(1, rows / 4000) ** 0.3
    steps = params.get("steps") or rate_times_rounds / params.get("learning_rate", 0.1)
    return Cost(binning + step, step, steps, binning + step, memory)


PRIMITIVES = [
    declare_learner(
        "lightgbm",
        create_estimator=LightGBM,
        objectives=frozenset(LIGHTGBM_OBJECTIVES),
        fidelity=Fidelity("learning_rate", (0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3)),
        monotonic_knots=0,
        estimate_learner_cost=_estimate_cost,
    )
]

"""CatBoost and XGBoost, which are part of the grammar when they are installed."""

from typing import Any

import numpy as np

from pipeseer.space.primitive import PrimitiveSpec
from pipeseer.space.primitives.iterative import IterativeLearner, Stages

CATBOOST_LOSSES = {
    "log_loss": "MultiClass",
    "squared_error": "RMSE",
    "absolute_error": "MAE",
    "poisson": "Poisson",
    "tweedie": "Tweedie:variance_power={}",
    "quantile": "Quantile:alpha={}",
}
XGBOOST_OBJECTIVES = {
    "log_loss": "multi:softprob",
    "squared_error": "reg:squarederror",
    "absolute_error": "reg:absoluteerror",
    "poisson": "count:poisson",
    "gamma": "reg:gamma",
    "tweedie": "reg:tweedie",
    "quantile": "reg:quantileerror",
}
XGBOOST_PARAMETER_NAMES = {"tweedie": "tweedie_variance_power", "quantile": "quantile_alpha"}


class CatBoost(IterativeLearner):
    """A step is a boosting round. All rounds train in one call; the stages evaluate prefixes."""

    max_steps = 400
    patience = 400
    allows_missing = True

    def __init__(
        self,
        objective: str = "squared_error",
        steps: int = 400,
        learning_rate: float = 0.08,
        depth: int = 6,
        random_state: int = 0,
    ) -> None:
        self.objective = objective
        self.steps = steps
        self.learning_rate = learning_rate
        self.depth = depth
        self.random_state = random_state

    def _train(self, X: Any, y: np.ndarray, weight: np.ndarray, X_valid: Any) -> Stages:
        import catboost

        objective = self._objective
        params = {
            "loss_function": CATBOOST_LOSSES[objective.family].format(objective.parameter),
            "iterations": self.steps,
            "learning_rate": self.learning_rate,
            "depth": self.depth,
            "border_count": 64,
            "random_seed": self.random_state,
            "thread_count": 1,
            "allow_writing_files": False,
            "logging_level": "Silent",
        }
        self._model = catboost.CatBoost(params).fit(X, y, sample_weight=weight)
        # The pickled state holds the native format, which `save_model` can only write to a file.
        self.bytes_ = np.frombuffer(self._model.__getstate__()["__model"], np.uint8)
        while self.steps_ < self.steps:
            self.steps_ = min(self.steps_ + 20, self.steps)
            yield None if X_valid is None else self._predict_rounds(self.steps_, X_valid)

    def _predict_rounds(self, round_count: int, X: np.ndarray) -> np.ndarray:
        import catboost

        if self._model is None:
            self._model = catboost.CatBoost().load_model(blob=self.bytes_.tobytes())
        scores = self._model.predict(X, "RawFormulaVal", ntree_end=round_count, thread_count=1)
        return self._objective.apply_inverse_link(scores.reshape(len(X), -1))

    def save_best_iteration(self) -> None:
        self.rounds_ = self.steps_

    def _compute_outputs(self, X: Any) -> np.ndarray:
        return self._predict_rounds(self.rounds_, X)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_model": None}


class XGBoost(IterativeLearner):
    """A step is a boosting round."""

    patience = 30
    allows_missing = True

    def __init__(
        self,
        objective: str = "squared_error",
        steps: int = 100,
        learning_rate: float = 0.08,
        max_depth: int = 6,
        colsample_bynode: float = 0.7,
        random_state: int = 0,
    ) -> None:
        self.objective = objective
        self.steps = steps
        self.learning_rate = learning_rate
        self.max_depth = max_depth
        self.colsample_bynode = colsample_bynode
        self.random_state = random_state

    def _train(self, X: Any, y: np.ndarray, weight: np.ndarray, X_valid: Any) -> Stages:
        import xgboost

        params: dict[str, Any] = {
            "objective": XGBOOST_OBJECTIVES[self._objective.family],
            "num_class": self.n_outputs_ if self._objective.is_classification else 0,
            "learning_rate": self.learning_rate,
            "max_depth": self.max_depth,
            "colsample_bynode": self.colsample_bynode,
            "subsample": 0.8,
            "seed": self.random_state,
            "seed_per_iteration": True,  # Boosters in one thread share a random generator.
            "nthread": 1,
        }
        if parameter_name := XGBOOST_PARAMETER_NAMES.get(self._objective.family):
            params[parameter_name] = self._objective.parameter
        train = xgboost.DMatrix(X, y, weight=weight, nthread=1)
        valid = [] if X_valid is None else [xgboost.DMatrix(X_valid, nthread=1)]
        booster = self._model = xgboost.Booster(params, [train, *valid])
        for step in range(self.steps):
            booster.update(train, step)
            self.steps_ = step + 1
            if self.steps_ % 5 == 0 or self.steps_ == self.steps:
                yield booster.predict(valid[0]).reshape(-1, self.n_outputs_) if valid else None

    def save_best_iteration(self) -> None:
        self.rounds_ = self.steps_

    def _compute_outputs(self, X: Any) -> np.ndarray:
        import xgboost

        if isinstance(self._model, np.ndarray):
            self._model = xgboost.Booster({"nthread": 1}, model_file=bytearray(self._model))
        outputs = self._model.inplace_predict(X, iteration_range=(0, self.rounds_))
        return outputs.reshape(len(X), -1)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if hasattr(state.get("_model"), "save_raw"):
            state["_model"] = np.frombuffer(self._model[: self.rounds_].save_raw(), np.uint8)
        return state


PRIMITIVES = [
    PrimitiveSpec(
        name, "learner", cls, objectives=frozenset(objectives), requires=name, is_iterative=True
    )
    for name, cls, objectives in [
        ("catboost", CatBoost, CATBOOST_LOSSES),
        ("xgboost", XGBoost, XGBOOST_OBJECTIVES),
    ]
]

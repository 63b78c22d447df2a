"""Primitives with pretrained weights, which model files identify by name and checksum."""

import shutil
import zlib
from collections.abc import Collection
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from pipeseer.space.cost import Cost, Params, Statistics, TransformCost, Workload
from pipeseer.space.primitive import PrimitiveSpec, declare_step
from pipeseer.space.primitives.iterative import IterativeLearner, Stages

EMBEDDING_MODEL = "minishlab/potion-base-8M"
EMBEDDING_FILES = ("model.safetensors", "tokenizer.json", "config.json")
TABICL_REPOSITORY = "jingang/TabICL"
TABICL_CLASSIFIER = "tabicl-classifier-v2-20260212.ckpt"
TABICL_REGRESSOR = "tabicl-regressor-v2-20260212.ckpt"
TABICL_MAX_ROWS, TABICL_MAX_COLUMNS = 48_000, 2000  # The limits that its authors state.


def locate_weights(source: str, filename: str, download: bool = False) -> Path:
    """Find `filename` in `source`: a directory, or a cached Hugging Face repository."""
    if (path := Path(source, filename)).is_file():
        return path
    if Path(source).is_absolute() or Path(source).is_dir():
        raise FileNotFoundError(f"The directory {source!r} has no weights file {filename!r}.")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(source, filename), str):
        return Path(cached)
    if not download:
        raise FileNotFoundError(
            f"{filename} of {source} is not in the Hugging Face cache. Run `hf download {source}`."
        )
    return Path(hf_hub_download(source, filename))


@cache
def compute_checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())


def verify_checksum(path: Path, expected: int) -> None:
    if (checksum := compute_checksum(path)) != expected:
        raise ValueError(
            f"The weights in {path} have the checksum {checksum}, but the model was fitted with "
            f"{expected}. Restore those weights, or fit again."
        )


@cache
def load_embedding_model(source: str, checksum: int) -> Any:
    from model2vec import StaticModel

    path = locate_weights(source, EMBEDDING_FILES[0])
    verify_checksum(path, checksum)
    return StaticModel.from_pretrained(path.parent)


class StaticEmbedder(TransformerMixin, BaseEstimator):
    """Embeds each text column with the Model2Vec `model`, a directory or a cached repository."""

    def __init__(self, model: str = EMBEDDING_MODEL) -> None:
        self.model = model

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        self.checksum_ = compute_checksum(locate_weights(self.model, EMBEDDING_FILES[0]))
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        model = load_embedding_model(self.model, self.checksum_)
        columns = ([text[:2000] for text in texts] for texts in X.T)
        embeddings = [model.encode(texts, normalize=True) for texts in columns]
        return 3 * np.hstack(embeddings, dtype=np.float32)  # The norm of a TF-IDF row.


class TabICL(IterativeLearner):
    """TabICL, a transformer that learns in context, on a GPU if there is one.

    `model` is a directory or a Hugging Face repository, from which `fit` downloads if necessary.
    The fitted state is a sample of at most `max_rows` training rows. TabICL has no sample weights,
    so unequal weights are applied by resampling.
    """

    max_steps = 1
    allows_missing = True

    def __init__(
        self,
        objective: str = "squared_error",
        steps: int = 1,
        model: str = TABICL_REPOSITORY,
        n_estimators: int = 2,
        max_rows: int = TABICL_MAX_ROWS,
        random_state: int = 0,
    ) -> None:
        self.objective = objective
        self.steps = steps
        self.model = model
        self.n_estimators = n_estimators
        self.max_rows = max_rows
        self.random_state = random_state

    def _locate_checkpoint(self, download: bool = False) -> Path:
        filename = TABICL_CLASSIFIER if self._objective.is_classification else TABICL_REGRESSOR
        return locate_weights(self.model, filename, download)

    def _train(self, X: Any, y: np.ndarray, weight: np.ndarray, X_valid: Any) -> Stages:
        self.checksum_ = compute_checksum(self._locate_checkpoint(download=True))
        rng, probabilities = np.random.default_rng(self.random_state), weight / weight.sum()
        size = min(len(X), self.max_rows)
        rows = rng.choice(len(X), size, replace=bool(np.ptp(weight)), p=probabilities)
        self.X_, self.y_, self._estimator, self.steps_ = X[rows], y[rows], None, 1
        yield None if X_valid is None else self._compute_outputs(X_valid)

    def save_best_iteration(self) -> None:
        pass

    def _create_estimator(self) -> Any:
        from tabicl import TabICLClassifier, TabICLRegressor

        verify_checksum(path := self._locate_checkpoint(), self.checksum_)
        return (TabICLClassifier if self._objective.is_classification else TabICLRegressor)(
            n_estimators=self.n_estimators,
            model_path=path,
            allow_auto_download=False,
            random_state=self.random_state,
            n_jobs=1,
        ).fit(self.X_, self.y_)

    def _compute_outputs(self, X: Any) -> np.ndarray:
        estimator: Any = self._estimator or self._create_estimator()
        self._estimator = estimator
        if not self._objective.is_classification:
            return estimator.predict(X)[:, None]
        probabilities = np.zeros((len(X), self.n_outputs_))  # The sample may lack a class.
        probabilities[:, estimator.classes_] = estimator.predict_proba(X)
        return probabilities

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_estimator": None}


def _estimate_embedding_cost(params: Params, workload: Workload) -> TransformCost:
    characters = workload.rows * workload.statistics["text_length"]
    return TransformCost(256 * workload.width, characters * 1e-7)


def _has_embedding_weights(
    params: Params, step_names: Collection[str], statistics: Statistics
) -> bool:
    return find_spec("model2vec") is not None and _is_cached(params.get("model", EMBEDDING_MODEL))


@cache
def _is_cached(source: str) -> bool:
    try:
        return all(locate_weights(source, filename) for filename in EMBEDDING_FILES)
    except FileNotFoundError:
        return False


def _estimate_tabicl_cost(params: Params, workload: Workload) -> Cost:
    """Estimate the time on one CPU core, or a hundredth of it with a GPU driver installed."""
    rows = 1.25 * min(workload.rows, params.get("max_rows", TABICL_MAX_ROWS))  # With validation.
    per_row = 2e-3 + workload.width * 5e-5 + rows * 1e-6
    per_row *= 0.01 if shutil.which("nvidia-smi") else 1
    seconds = 1.3 + params.get("n_estimators", 2) * rows * per_row
    return Cost(seconds, 0, 0, seconds, 1.5e8 + 4000 * rows * workload.width)


def _is_within_tabicl_limits(
    params: Params, step_names: Collection[str], statistics: Statistics
) -> bool:
    return statistics["numbers"] + statistics["categories"] <= TABICL_MAX_COLUMNS


PRIMITIVES = [
    declare_step(
        "embed",
        "transformer",
        lambda _: StaticEmbedder(),
        uses_target=False,
        requires="model2vec",
        is_applicable=_has_embedding_weights,
        estimate_transform_cost=_estimate_embedding_cost,
    ),
    PrimitiveSpec(
        "tabicl",
        "learner",
        TabICL,
        requires="tabicl",
        is_iterative=True,
        is_opt_in=True,
        is_applicable=_is_within_tabicl_limits,
        estimate_learner_cost=_estimate_tabicl_cost,
    ),
]

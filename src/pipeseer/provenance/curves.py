"""Learning curves: a pipeline's residual sketches against CPU seconds, as store attachments."""

from dataclasses import dataclass

import numpy as np

from pipeseer.provenance.sketch import SKETCH_SIZE
from pipeseer.provenance.store import Store
from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.syntax import parse_pipeline

# The stored form of one point. A sketch is its exact norm and a quantized direction.
_POINT_DTYPE = np.dtype(
    [
        ("seconds", "<f4"),
        ("iteration", "<i4"),
        ("norms", "<f8", 2),
        ("directions", "i1", (2, SKETCH_SIZE)),
    ]
)


@dataclass(frozen=True)
class LearningCurve:
    """The best iteration so far at the end of each time slice.

    Attributes
    ----------
    seconds : ndarray of shape (n_points,)
        Total CPU seconds, over all folds.
    iterations : ndarray of shape (n_points,)
        The best iteration, or 0 for a learner that is not iterative.
    sketches : ndarray of shape (n_points, 2, SKETCH_SIZE)
        `sketch_residuals` of the out-of-fold predictions and of the test predictions.
    """

    seconds: np.ndarray
    iterations: np.ndarray
    sketches: np.ndarray

    def to_bytes(self) -> bytes:
        points = np.zeros(len(self.seconds), _POINT_DTYPE)
        points["seconds"], points["iteration"] = self.seconds, self.iterations
        points["norms"] = np.linalg.norm(self.sketches, axis=2)
        maxima = np.abs(self.sketches).max(axis=2, keepdims=True)
        points["directions"] = np.rint(127 * self.sketches / np.where(maxima > 0, maxima, 1))
        return points.tobytes()

    @staticmethod
    def from_bytes(content: bytes) -> LearningCurve:
        points = np.frombuffer(content, _POINT_DTYPE)
        directions = points["directions"].astype(float)
        factors = points["norms"] / np.maximum(np.linalg.norm(directions, axis=2), 1)
        return LearningCurve(
            points["seconds"], points["iteration"], directions * factors[..., None]
        )


def save_curve(store: Store, table_id: str, pipeline: PipelineSpec, curve: LearningCurve) -> None:
    store.attach(f"{_get_prefix(table_id)}{pipeline}", curve.to_bytes())


def load_curves(store: Store, table_id: str) -> dict[PipelineSpec, LearningCurve]:
    """Return the learning curves that `pipeseer collect --curves` recorded on one dataset."""
    prefix = _get_prefix(table_id)
    return {
        parse_pipeline(name.removeprefix(prefix)): LearningCurve.from_bytes(
            store.attachment(name) or b""
        )
        for name in store.attachments(prefix)
    }


def _get_prefix(table_id: str) -> str:
    return f"curve/{table_id}/"

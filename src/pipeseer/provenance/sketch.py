"""Random projections of predictions, which preserve the distances between pipelines."""

from functools import lru_cache

import numpy as np

SKETCH_SIZE = 128


def compute_residuals(y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Return a vector whose squared norm is the mean squared error or the Brier score.

    `y` holds values or class indices. With two classes, only the second is counted.
    """
    errors = np.array(predictions, dtype=float)
    if errors.ndim == 1:
        errors -= y
    else:
        errors[np.arange(len(y)), y] -= 1
        errors = errors[:, 1] if errors.shape[1] == 2 else errors.ravel()
    return errors / np.sqrt(len(y))


def compute_sketch(vector: np.ndarray) -> np.ndarray:
    """Return a count sketch: each entry is added, with a random sign, to one of 128 buckets.

    Vectors of equal length get the same projection. It preserves their squared distances to within
    about an eighth, and exactly if they have at most `SKETCH_SIZE` entries.
    """
    buckets, signs = _draw_projection(len(vector))
    return np.bincount(buckets, signs * vector, SKETCH_SIZE).clip(-1e37, 1e37).astype(np.float32)


def rescale_sketch(sketch: np.ndarray, norm: float) -> np.ndarray:
    """Scale a sketch to the exact `norm` of its residuals.

    Combining unscaled distances with exact errors can give an ensemble a negative error, because
    the projection error of a weak member can exceed the total error of a strong one.
    """
    vector = sketch.astype(float)
    return vector * (norm / (np.linalg.norm(vector) or 1))


def sketch_residuals(
    y: np.ndarray, predictions: np.ndarray, weight: np.ndarray | None = None
) -> np.ndarray:
    """Return a sketch whose squared norm is exactly the mean squared error or the Brier score."""
    errors = compute_residuals(y, predictions)
    if weight is not None:
        errors *= np.repeat(np.sqrt(weight / weight.mean()), len(errors) // len(y))
    return rescale_sketch(compute_sketch(errors), float(np.linalg.norm(errors)))


@lru_cache(maxsize=2)
def _draw_projection(size: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.RandomState(0)  # Unlike a Generator's, its stream is stable across versions.
    buckets = rng.permutation(size) % SKETCH_SIZE
    return buckets.astype(np.uint8), (2 * rng.randint(2, size=size) - 1).astype(np.int8)

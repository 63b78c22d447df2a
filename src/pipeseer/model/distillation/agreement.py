"""Compare a student with its teacher on synthetic rows, and estimate the student's loss."""

from dataclasses import dataclass

import numpy as np

from pipeseer.model.feature_distribution import match_similar_predictions
from pipeseer.model.fit_summary import ValidationSample
from pipeseer.tasks.objectives import Objective

MIN_SIMULATED_CELLS = 100_000


@dataclass(frozen=True)
class Agreement:
    """How closely an exported model follows the fitted one, on synthetic rows.

    Attributes
    ----------
    r2 : float
        The fraction of the variance of the fitted model's probabilities or values that it explains.
    label_agreement : float or None
        The fraction of rows with the same predicted class. None for regression.
    estimated_loss_ratio : float
        Its estimated validation loss, relative to the fitted model's.
    distilled_pipelines : tuple of str
        The members that were replaced by a student.
    removed_category_count : int
        The number of rare categories that it treats as unseen.
    """

    r2: float
    label_agreement: float | None
    estimated_loss_ratio: float = 1.0
    distilled_pipelines: tuple[str, ...] = ()
    removed_category_count: int = 0

    def __str__(self) -> str:
        text = f"Agreement with the fitted model on synthetic rows: R2 {self.r2:.5f}"
        if self.label_agreement is not None:
            text += f", same label for {self.label_agreement:.2%}"
        return (
            f"{text}. Estimated change in loss: {self.estimated_loss_ratio - 1:+z.2%}. "
            f"Members distilled: {len(self.distilled_pipelines)}. "
            f"Rare categories removed: {self.removed_category_count:,}."
        )


def transfer_errors(
    objective: Objective, predictions: np.ndarray, teacher: np.ndarray, student: np.ndarray
) -> np.ndarray:
    """Simulate the student's version of the teacher's out-of-fold `predictions`.

    Each gets the student's deviation, on the scale of the link function, from a synthetic row for
    which the teacher predicts about the same. The validation rows cannot be predicted directly: the
    student has learned their targets from the teacher, and a model file does not hold them.
    """
    matches = match_similar_predictions(predictions, teacher, np.random.default_rng(0))
    with np.errstate(divide="ignore"):
        scores, before, after = (
            np.nan_to_num(objective.apply_link(values.astype(float)), neginf=-30)
            for values in (predictions, teacher[matches], student[matches])
        )
    shifted = (scores + after - before).reshape(len(scores), -1)
    return objective.apply_inverse_link(shifted).reshape(predictions.shape)


def repeat_sample(sample: ValidationSample) -> ValidationSample:
    """Repeat the validation rows, which reduces the variance that `transfer_errors` adds."""
    count = len(sample.y)
    rows = np.tile(np.arange(count), max(1, MIN_SIMULATED_CELLS // sample.predictions.size))
    weight = None if sample.weight is None else sample.weight[rows]
    return ValidationSample(sample.y[rows], sample.predictions[rows], weight, None, None)


def estimate_loss_ratio(
    objective: Objective, sample: ValidationSample, teacher: np.ndarray, student: np.ndarray
) -> float:
    """Estimate the student's validation loss, relative to the teacher's."""
    sample = repeat_sample(sample)
    simulated = transfer_errors(objective, sample.predictions, teacher, student)
    student_loss, teacher_loss = (
        objective.compute_loss(sample.y, values, sample.weight) ** objective.loss_exponent
        for values in (simulated, sample.predictions)
    )
    # The offset keeps the ratio finite for a teacher without errors.
    offset = 1e-4 * (1 if objective.is_classification else float(sample.y.std()) or 1)
    return float((student_loss + offset) / (teacher_loss + offset))


def compute_r2(teacher: np.ndarray, student: np.ndarray) -> float:
    """Return the fraction of the variance of `teacher` that `student` reproduces."""
    variance = np.square(teacher - teacher.mean(axis=0)).sum()
    if variance <= 1e-12 * np.square(teacher).sum():
        return float(np.allclose(teacher, student, rtol=1e-3))
    return float(1 - np.square(teacher - student).sum() / variance)

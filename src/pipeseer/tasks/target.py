"""What a model predicts."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Task = Literal["binary", "multiclass", "regression"]


@dataclass(frozen=True)
class TargetSpec:
    """The classes of a classification target. A numeric target has none.

    Attributes
    ----------
    classes : ndarray or None
        The sorted labels. Targets and predictions refer to them by index.
    positive_index : int or None
        The index of the positive class of a binary target.
    """

    classes: np.ndarray | None = None
    positive_index: int | None = None

    @property
    def class_count(self) -> int:
        """0 for regression."""
        return 0 if self.classes is None else len(self.classes)

    @property
    def task(self) -> Task:
        if self.classes is None:
            return "regression"
        return "binary" if self.class_count == 2 else "multiclass"

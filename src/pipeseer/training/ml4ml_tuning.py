"""ML4ML's Algorithm 1: select the encodings, threshold and DDNet that best predict a store."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pipeseer.prediction.ml4ml import REQUIRED_PACKAGES
from pipeseer.prediction.ml4ml.configuration import (
    CONFIGURATION_PREFIX,
    DEFAULT_P3M_STEPS,
    ENCODINGS,
    Configuration,
    DDNet,
)
from pipeseer.prediction.ml4ml.runs import DatasetRuns, RunReader, filter_by_difficulty
from pipeseer.prediction.ml4ml.targets import ScoreTransform
from pipeseer.prediction.pytorch import INSTALL_COMMAND, require_packages
from pipeseer.provenance.rows import compute_digest, to_json
from pipeseer.provenance.store import Store
from pipeseer.training.ml4ml_selection import RunSelection

if TYPE_CHECKING:
    from pipeseer.prediction.ml4ml.p3m import P3M

FOLD_COUNT = 5
MAX_VALIDATION_DATASETS = 12  # Per fold, because each may require a separate P3M.
MIN_FAMILIES = 3
THRESHOLD_STEP = 0.05
PROGRESS_PREFIX = "ml4ml/progress/"


class ConfigurationSearch:
    """A resumable grid search over configurations, cross-validated by dataset family.

    Attributes
    ----------
    datasets : list of DatasetRuns
        The selected datasets that have metadata.
    folds : list of tuple
        Pairs of training and validation datasets.
    candidates : list of Configuration
        The grid.
    """

    def __init__(
        self,
        store: Store,
        selection: RunSelection,
        ddnets: Sequence[DDNet] = (DDNet(),),
        steps: int = DEFAULT_P3M_STEPS,
    ) -> None:
        require_packages("ML4ML", REQUIRED_PACKAGES)
        transform, classify, pool = selection.transform, selection.classify, selection.pool
        self._store = store
        self.datasets = RunReader(store).read_datasets(transform, classify, ddnets, pool)
        self._check_family_count(selection)
        self.folds = _split_by_family(self.datasets)
        base = Configuration(transform.name, classify, steps=steps, pool=pool)
        self.candidates = [
            replace(base, ddnet=ddnet, data_encoding=data, pipeline_encoding=pipeline, threshold=t)
            for ddnet, (data, pipeline) in product(ddnets, ENCODINGS)
            for t in self._list_thresholds(ddnet)
        ]
        self._attachment_name = PROGRESS_PREFIX + transform.name
        self._fingerprint = self._compute_fingerprint()
        progress = json.loads(store.attachment(self._attachment_name) or "{}")
        self._errors: dict[str, list[float]] = progress.get(self._fingerprint, {})

    def evaluate_candidates(self) -> Iterator[tuple[Configuration, float]]:
        """Yield each candidate and its mean absolute error, which is cached in the store."""
        models: dict[tuple[DatasetRuns, ...], P3M] = {}
        for candidate in self.candidates:
            if candidate.threshold == THRESHOLD_STEP:  # The first candidate with these encodings.
                models.clear()
            if repr(candidate) not in self._errors:
                self._errors[repr(candidate)] = self._cross_validate(candidate, models)
                progress = to_json({self._fingerprint: self._errors})
                self._store.attach(self._attachment_name, progress.encode())
            yield candidate, self._errors[repr(candidate)][0]

    def save_best(self) -> tuple[Configuration, float]:
        """Save the candidate with the lowest mean absolute error. Return it and that error."""
        best, error = min(self.evaluate_candidates(), key=lambda pair: pair[1])
        best = replace(best, error=self._errors[repr(best)][1])
        self._store.attach(CONFIGURATION_PREFIX + best.metric, best.to_bytes())
        return best, error

    def tabulate_errors(self) -> pd.DataFrame:
        """Return the paper's Table 1: mean absolute errors, with a column for each threshold."""
        errors = {
            (str(c.ddnet), c.data_encoding, c.pipeline_encoding, c.threshold): error
            for c, error in self.evaluate_candidates()
        }
        names = ["DDNet", "dataset", "pipeline", "threshold"]
        return pd.Series(errors).rename_axis(names).unstack()

    def _cross_validate(
        self, candidate: Configuration, models: dict[tuple[DatasetRuns, ...], P3M]
    ) -> list[float]:
        """Return the MAE and the RMSE on successful runs, with equal weight for each dataset."""
        from pipeseer.prediction.ml4ml.p3m import P3M

        transform, errors = ScoreTransform(candidate.metric), []
        for training, validation in self.folds:
            for dataset in validation:
                similar, _ = filter_by_difficulty(
                    training, dataset.metadata, candidate.ddnet, candidate.threshold
                )
                if similar not in models:
                    models[similar] = P3M(similar, candidate)
                predicted, _ = models[similar].predict(dataset.metadata, dataset.pipelines)
                if not transform.is_loss:  # The target is the score, so clip it to its range.
                    predicted = transform.decode(predicted, {})
                residuals = predicted - dataset.targets
                errors.append((abs(residuals).mean(), np.square(residuals).mean()))
        mean_absolute, mean_squared = np.mean(errors, axis=0)
        return [float(mean_absolute), float(mean_squared**0.5)]

    def _list_thresholds(self, ddnet: DDNet) -> list[float]:
        span = np.ptp([dataset.metadata.difficulty[str(ddnet)] for dataset in self.datasets])
        count = max(1, int(round(span / THRESHOLD_STEP, 6)))
        return [round(THRESHOLD_STEP * n, 2) for n in range(1, count + 1)]

    def _compute_fingerprint(self) -> str:
        """Hash the runs, so that cached errors are discarded when the runs change."""
        runs = [
            (dataset.table_id, dataset.targets.round(6).tolist(), len(dataset.failed_pipelines))
            for dataset in self.datasets
        ]
        return compute_digest(to_json(runs)).hex()

    def _check_family_count(self, selection: RunSelection) -> None:
        family_count = len({dataset.family for dataset in self.datasets})
        if family_count >= MIN_FAMILIES:
            return
        message = (
            f"configure requires datasets of at least {MIN_FAMILIES} families with the metric "
            f"{selection.transform.name}, but {self._store.path} has {family_count}."
        )
        if missing_count := len(selection.tables) - len(self.datasets):
            message += (
                f" Another {missing_count} of its datasets have no difficulty number: pass their "
                f"directory as --tables or, after {INSTALL_COMMAND}, import their runs again."
            )
        raise ValueError(message)


def _split_by_family(
    datasets: Sequence[DatasetRuns],
) -> list[tuple[list[DatasetRuns], list[DatasetRuns]]]:
    """Return folds in which no family is in both the training and the validation set."""
    families, rng = sorted({dataset.family for dataset in datasets}), np.random.default_rng(0)
    family_folds = dict(zip(families, rng.permutation(len(families)) % FOLD_COUNT, strict=True))
    shuffled = [datasets[index] for index in rng.permutation(len(datasets)).tolist()]
    return [
        (
            [d for d in datasets if family_folds[d.family] != fold],
            [d for d in shuffled if family_folds[d.family] == fold][:MAX_VALIDATION_DATASETS],
        )
        for fold in range(min(FOLD_COUNT, len(families)))
    ]

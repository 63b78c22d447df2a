"""What a model retains of its search and its validation."""

from dataclasses import astuple, dataclass
from numbers import Integral
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from pipeseer.data.blocks import Blocks, MonotonicSigns, count_rows
from pipeseer.evaluation.shift_splits import Shift
from pipeseer.model.feature_distribution import FeatureDistribution, fit_feature_distribution
from pipeseer.provenance.records import Result


@dataclass(frozen=True)
class LeaderboardEntry:
    """One evaluated pipeline. `elapsed_seconds` is the time into the fit at which it ended."""

    result: Result
    score: float | None = None
    predicted_score: float | None = None
    elapsed_seconds: float = 0.0

    @property
    def description(self) -> str:
        rows = self.result.rows
        sample = "" if rows is None else f"on a sample of {rows:,} rows"
        return "; ".join(filter(None, [self.result.reason, sample]))


@dataclass(frozen=True, eq=False)
class Importance:
    """The permutation importance of each column of the training table.

    Attributes
    ----------
    loss_increases, standard_errors : how much permuting the column increases `loss`.
    row_count : the number of rows on which the most important columns were measured.
    is_synthetic : whether those rows were sampled from the feature distribution.
    """

    loss_increases: np.ndarray
    standard_errors: np.ndarray
    loss: float
    row_count: int
    is_synthetic: bool

    @property
    def fractions(self) -> np.ndarray:
        """They sum to 1, or are all 0 if no column matters."""
        increases = np.maximum(self.loss_increases, 0)
        return increases / (increases.sum() or 1)


@dataclass(frozen=True, eq=False)
class ValidationSample:
    """The ensemble's out-of-fold predictions: all of them, or a sample on a large table.

    Attributes
    ----------
    y : class indices or values.
    blocks, folds : the features of the first rows, and the split that validated each of those.
        Only a model that has not been saved has them.
    distribution, importance : the aggregates that replace `blocks` in a model file.
    """

    y: np.ndarray
    predictions: np.ndarray
    weight: np.ndarray | None
    blocks: Blocks | None
    folds: np.ndarray | None
    distribution: FeatureDistribution | None = None
    importance: Importance | None = None

    def get_distribution(self) -> FeatureDistribution:
        """Return the stored feature distribution, or fit it to `blocks` once."""
        if self.blocks is not None and self not in _DISTRIBUTIONS:
            rows = slice(count_rows(self.blocks))
            weight = np.ones(rows.stop) if self.weight is None else self.weight[rows]
            _DISTRIBUTIONS[self] = fit_feature_distribution(
                self.blocks, self.predictions[rows], weight
            )
        return self.distribution or _DISTRIBUTIONS[self]


# The cache is outside the model, so that inspecting a model does not change its attributes.
_DISTRIBUTIONS: WeakKeyDictionary[ValidationSample, FeatureDistribution] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class OutOfFoldPredictions:
    """The ensemble's `values` for the rows at `indices` of a table of `row_count` rows."""

    row_count: int
    indices: np.ndarray
    values: np.ndarray

    def to_array(self) -> np.ndarray:
        """A row that no fold validated is NaN, and one that several validated gets their mean."""
        totals = np.zeros((self.row_count, *self.values.shape[1:]))
        np.add.at(totals, self.indices, self.values)
        counts = np.bincount(self.indices, minlength=self.row_count)
        return (totals.T / np.where(counts > 0, counts, np.nan)).T


@dataclass(frozen=True)
class BaselineComparison:
    """The scores of a default LightGBM and of the ensemble, on the same validation rows."""

    lightgbm_score: float
    ensemble_score: float
    rows: int


@dataclass(frozen=True)
class ShiftScore:
    """One pipeline's score on unseen entities or on later rows, and in random cross-validation."""

    shift: Shift
    column_name: str
    score: float
    random_split_score: float

    @property
    def description(self) -> str:
        if self.shift is Shift.UNSEEN_ENTITIES:
            return f"unseen values of {self.column_name!r}"
        return f"the latest rows by {self.column_name!r}"


@dataclass(frozen=True)
class UnavailableScorer:
    """Replaces a scorer that the model no longer has, such as a lambda after saving."""

    name: str

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"This model no longer has its scorer {self.name!r}. Pass it again, with "
            "model.set_params(metric=...)."
        )


@dataclass(frozen=True)
class FitSummary:
    """The evidence about a fitted model. Scores are in the metric's own sign.

    Attributes
    ----------
    entries : every evaluation, in the order in which they ended.
    member_indices : the index in `entries` of each ensemble member.
    validated_score : the out-of-fold score, with weights chosen without the rows that they score.
    expected_score : the estimate for new rows, which the mean of all fold models predicts.
    constant_score : the score of the best constant prediction.
    reference : None if training LightGBM would have taken too much of the budget.
    fingerprint : a digest of the training rows and their folds, which a warm start must match.
    own_scorer : whether the scores are those of a user's scorer, whose name may be any metric's.
    has_groups : whether `fit` received `groups`.
    monotonic_signs : the constraints that all members satisfy.
    quantile_summaries : one for each of the ensemble's `quantile_ensembles`.
    shift_scores : measured where a column holds entities, or a date column shows drift.
    is_distilled : whether the members were trained on another model's predictions.
    has_custom_threshold : whether the user set the decision threshold.
    out_of_fold : None in a distilled model, and where a model file omitted them.
    """

    entries: list[LeaderboardEntry]
    member_indices: list[int]
    validated_score: float
    expected_score: float
    constant_score: float
    reference: BaselineComparison | None
    held_out: ValidationSample
    row_count: int
    seconds: float
    seed: int
    fingerprint: str
    own_scorer: bool = False
    has_groups: bool = False
    monotonic_signs: MonotonicSigns = ()
    quantile_summaries: tuple[FitSummary, ...] = ()
    shift_scores: tuple[ShiftScore, ...] = ()
    is_distilled: bool = False
    has_custom_threshold: bool = False
    out_of_fold: OutOfFoldPredictions | None = None

    @property
    def member_results(self) -> list[Result]:
        return [self.entries[index].result for index in self.member_indices]

    def rank_entries(self, sign: int) -> list[int]:
        """Return the indices of `entries`, best first. The lower loss breaks a tie."""
        scores = [np.nan if entry.score is None else -sign * entry.score for entry in self.entries]
        return np.lexsort([[entry.result.loss or 0 for entry in self.entries], scores]).tolist()

    def build_derivation(self, sign: int, row: int) -> pd.DataFrame:
        count = len(self.entries)
        if not isinstance(row, Integral):
            raise TypeError(f"row must be the number of a row of leaderboard_, not {row!r}")
        if not -count <= row < count:
            raise IndexError(f"leaderboard_ has the rows 0 to {count - 1}, and no row {row}")
        moves = self.entries[self.rank_entries(sign)[row]].result.derivation
        dtypes = {"production": str, "prior": float, "visits": "Int64", "value": float}
        return pd.DataFrame(map(astuple, moves), columns=list(dtypes)).astype(dtypes)

    def build_leaderboard(self, sign: int, weights: list[float]) -> pd.DataFrame:
        weight_by_index = dict(zip(self.member_indices, weights, strict=True))
        rows = [
            {
                "pipeline": str(entry.result.pipeline),
                "status": entry.result.status,
                "score": entry.score,
                "predicted_score": entry.predicted_score,
                "seconds": entry.result.seconds,
                "weight": weight_by_index.get(index, 0.0),
                "reason": entry.description,
            }
            for index, entry in ((i, self.entries[i]) for i in self.rank_entries(sign))
        ]
        return pd.DataFrame(rows).astype({"score": float, "predicted_score": float})

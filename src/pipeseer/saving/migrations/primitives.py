"""Format 1 classes of the built-in primitives."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from pipeseer.saving.migrations.rules import ClassMigration
from pipeseer.space.primitives.boosters import CatBoost, XGBoost
from pipeseer.space.primitives.categorical import (
    CategoryCrosses,
    FrequencyEncoder,
    OutOfFoldTargetEncoder,
    TopOneHotEncoder,
)
from pipeseer.space.primitives.date_parts import DateParts
from pipeseer.space.primitives.forest import Forest
from pipeseer.space.primitives.kernel_ridge import KernelRidge
from pipeseer.space.primitives.lightgbm import LightGBM
from pipeseer.space.primitives.linear import Linear
from pipeseer.space.primitives.log_target import LogTarget
from pipeseer.space.primitives.mlp import MLP
from pipeseer.space.primitives.nearby import NeighborTargetFeatures
from pipeseer.space.primitives.ngrams import HASH_MULTIPLIER, NGramVectorizer, hash_words
from pipeseer.space.primitives.numeric import (
    ArcsinhScaler,
    ClippedStandardScaler,
    IntegerCategorizer,
    LinearSplines,
    MedianImputer,
    QuantileBinner,
    QuantileNormalizer,
)
from pipeseer.space.primitives.pairs import ArithmeticFeatures, UnivariateSelector
from pipeseer.space.primitives.selectors import ColumnSelector
from pipeseer.space.renamed_hyperparameters import RENAMED_HYPERPARAMETERS


def _with_hyperparameters(primitive_name: str, migration: ClassMigration) -> ClassMigration:
    names = RENAMED_HYPERPARAMETERS.get(primitive_name, {})
    return replace(migration, renamed={**names, **migration.renamed})


def _hash_vocabularies(vocabularies: list[str]) -> list[np.ndarray]:
    """Format 1 holds each vocabulary as one string, with a word or a pair of words on each line."""
    hashed = []
    for vocabulary in vocabularies:
        parts = zip(*(term.partition(" ") for term in vocabulary.split("\n")), strict=True)
        first, separators, second = map(pa.array, parts)
        hashes, is_pair = hash_words(first), separators.to_numpy(zero_copy_only=False) == " "
        hashed.append(np.where(is_pair, hashes * HASH_MULTIPLIER + hash_words(second), hashes))
    return hashed


_LEARNER_NAMES = {"center_": "target_center_", "spread_": "target_scale_"}
_KERNEL_RIDGE_NAMES = {
    "state_": "solution_",
    "state_.origin": "mean",
    "state_.stretch": "projection",
    "state_.level": "intercept",
    "state_.sharpness": "calibration",
}

# By former class name: the primitive's name in the grammar, and the changes to fitted attributes.
_PRIMITIVES = {
    "Bins": ("bins", ClassMigration(QuantileBinner)),
    "CatBoost": ("catboost", ClassMigration(CatBoost, renamed=_LEARNER_NAMES)),
    "Counts": ("counts", ClassMigration(FrequencyEncoder)),
    "Crosses": ("crosses", ClassMigration(CategoryCrosses)),
    "DateParts": ("date_parts", ClassMigration(DateParts)),
    "Forest": ("forest", ClassMigration(Forest, renamed=_LEARNER_NAMES)),
    "Impute": (
        "impute",
        ClassMigration(
            MedianImputer, renamed={"fill_": "medians_", "flagged_": "indicator_columns_"}
        ),
    ),
    "KernelRidge": (
        "kernel_ridge",
        ClassMigration(KernelRidge, renamed=_LEARNER_NAMES | _KERNEL_RIDGE_NAMES),
    ),
    "Levels": ("levels", ClassMigration(IntegerCategorizer, added={"frequent_values_": None})),
    "LightGBM": ("lightgbm", ClassMigration(LightGBM, renamed=_LEARNER_NAMES)),
    "Linear": ("linear", ClassMigration(Linear, renamed=_LEARNER_NAMES)),
    "LogTarget": ("log_target", ClassMigration(LogTarget)),
    "MLP": (
        "mlp",
        ClassMigration(
            MLP, renamed=_LEARNER_NAMES | {"waved_": "periodic_columns_", "parts_": "weights_"}
        ),
    ),
    "Nearby": (
        "nearby",
        ClassMigration(
            NeighborTargetFeatures,
            renamed={"stretch_": "feature_scales_", "members_": "cell_rows_"},
        ),
    ),
    "NGrams": (
        "ngrams",
        ClassMigration(
            NGramVectorizer, renamed={"rarity_": "idf_"}, converted={"terms_": _hash_vocabularies}
        ),
    ),
    "OneHot": ("one_hot", ClassMigration(TopOneHotEncoder)),
    "Pairs": ("pairs", ClassMigration(ArithmeticFeatures, renamed={"kind_": "operators_"})),
    "Rank": ("rank", ClassMigration(QuantileNormalizer, renamed={"heights_": "normal_scores_"})),
    "Screen": ("screen", ClassMigration(UnivariateSelector)),
    "Select": ("columns", ClassMigration(ColumnSelector, renamed={"kind": "column_type"})),
    "Splines": ("splines", ClassMigration(LinearSplines)),
    "Squash": ("squash", ClassMigration(ArcsinhScaler)),
    "Standardize": ("standardize", ClassMigration(ClippedStandardScaler)),
    "TargetEncode": ("target_encode", ClassMigration(OutOfFoldTargetEncoder)),
    "XGBoost": ("xgboost", ClassMigration(XGBoost, renamed=_LEARNER_NAMES)),
}

MIGRATIONS = {name: _with_hyperparameters(*entry) for name, entry in _PRIMITIVES.items()}

"""Format 1 classes of the fitted model, and the estimator that contains it."""

from pipeseer.data.distributions import ColumnDistributions
from pipeseer.evaluation.splitting import FoldSplitter
from pipeseer.model.ensemble import EnsembleMember, WeightedEnsemble
from pipeseer.model.fit_summary import (
    BaselineComparison,
    FitSummary,
    LeaderboardEntry,
    UnavailableScorer,
    ValidationSample,
)
from pipeseer.saving.migrations.rules import ClassMigration
from pipeseer.saving.registry import State
from pipeseer.tasks.objectives import ABSOLUTE_ERROR, LOG_LOSS, SQUARED_ERROR

MIGRATIONS = {
    "Blend": ClassMigration(
        WeightedEnsemble,
        renamed={
            "classify": "objective",
            "floor": "probability_smoothing",
            "folds": "splitter",
            "least": "min_prediction",
            "members.rows": "max_rows",
            "scales": "decision_weights",
            "sharpness": "inverse_temperature",
            "voting_": "predictor_indices_",
        },
        converted={
            "members": lambda members: [EnsembleMember(**member) for member in members],
            # Format 1 averaged the predictions of all regression objectives alike.
            "objective": lambda classify: (LOG_LOSS if classify else SQUARED_ERROR).name,
        },
    ),
    "Entry": ClassMigration(LeaderboardEntry, renamed={"finished": "elapsed_seconds"}),
    "Folds": ClassMigration(
        FoldSplitter, renamed={"n_folds": "fold_count", "n_used": "validation_fold_count"}
    ),
    "HeldOut": ClassMigration(ValidationSample),
    "LostScorer": ClassMigration(UnavailableScorer),
    "Record": ClassMigration(
        FitSummary,
        renamed={"grouped": "has_groups", "members": "member_indices", "n_rows": "row_count"},
    ),
    "Reference": ClassMigration(BaselineComparison, renamed={"blend_score": "ensemble_score"}),
}


def _add_distributions(state: State) -> None:
    """Format 1 has no aggregates, but it has a sample of the validation rows."""
    encoder, blocks = state["blend_"].encoder_, state["record_"].held_out.blocks
    schemas = encoder.get_block_columns("numbers")
    encoder.distributions_ = ColumnDistributions.from_blocks(blocks, schemas)


def _update_estimator(state: State) -> None:
    _restore_duplicate_handling(state)
    _add_distributions(state)
    ensemble, name = state["blend_"], state["metric_"]
    if not ensemble.is_classifier:  # Format 1 chose between two objectives, by the metric's name.
        if name == "mae" or "absolute" in name:
            ensemble.objective = ABSOLUTE_ERROR.name
        if state["record_"].own_scorer or "deviance" in name:  # These may now imply another.
            state["objective"] = ensemble.objective


def _restore_duplicate_handling(state: State) -> None:
    """Format 1 holds this decision only as a note. A warm start must repeat the same folds."""
    for note in state["findings_"].notes:
        if "rows are copies of other rows" in note.text:
            state["blend_"].splitter.group_duplicates = "They were added" in note.text


ESTIMATOR_MIGRATION = ClassMigration(dict, update=_update_estimator)
"""The state of `AutoClassifier` and `AutoRegressor`, whose classes the caller supplies."""

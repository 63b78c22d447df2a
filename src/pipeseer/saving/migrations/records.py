"""Format 1 pipeline specifications and evaluation results."""

from pipeseer.provenance.records import Profile, Result
from pipeseer.provenance.rows import decode_reason
from pipeseer.saving.migrations.rules import ClassMigration
from pipeseer.saving.registry import State
from pipeseer.space.pipeline import Move, PipelineSpec, StepSpec, UnionSpec
from pipeseer.space.renamed_hyperparameters import RENAMED_HYPERPARAMETERS, rename_hyperparameters


def rename_grammar_text(text: str) -> str:
    return rename_hyperparameters(text, sort=False)


def _rename_step_params(state: State) -> None:
    names = RENAMED_HYPERPARAMETERS.get(state["name"], {})
    state["params"] = tuple(sorted((names.get(key, key), value) for key, value in state["params"]))


MIGRATIONS = {
    "Move": ClassMigration(Move, converted={"production": rename_grammar_text}),
    "Pipeline": ClassMigration(PipelineSpec),
    "Profile": ClassMigration(Profile),
    "Result": ClassMigration(Result, converted={"reason": decode_reason}),
    "Step": ClassMigration(StepSpec, update=_rename_step_params),
    "Union": ClassMigration(UnionSpec),
}

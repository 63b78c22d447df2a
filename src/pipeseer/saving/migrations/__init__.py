"""The migration from model format 1: one table of `ClassMigration` rules per package.

The tables are keyed by the class names of format 1. A file of that format can instantiate only
these classes.
"""

import re
from typing import Any

from pipeseer.saving.migrations import data, model, primitives, records
from pipeseer.saving.registry import State

MIGRATIONS = data.MIGRATIONS | model.MIGRATIONS | primitives.MIGRATIONS | records.MIGRATIONS

_STEP_NAMES = {name.lower(): rule.target for name, rule in primitives.MIGRATIONS.items()}
# Any other attribute of the estimator was set by the user, or by a subclass.
_ESTIMATOR_ATTRIBUTES = re.compile(
    "time_budget|metric|max_evaluations|cv|ensemble|search|grammar|include|exclude|column_types"
    "|ignore|time_column|pos_label|store|n_jobs|client|memory_limit|max_latency|exportable"
    "|warm_start|checkpoint|random_state|verbose"
    "|blend_|record_|findings_|metric_|positive_|target_name_"
)


def migrate_composite(name: str, state: State) -> tuple[str, State]:
    """Migrate a grammar or a scikit-learn composite. Return its current name and state."""
    if name == "grammar":
        return "Grammar", state | {"text": records.rename_grammar_text(state["text"])}
    if name == "chain":
        return "Pipeline", state | {"steps": [_rename_step(*step) for step in state["steps"]]}
    return {"union": "FeatureUnion", "unchanged": "FunctionTransformer"}.get(name, name), state


def migrate_root(root: State) -> State:
    """Migrate the root object, which holds the estimator's class and attributes."""
    state = root["state"]
    custom = {name: state.pop(name) for name in list(state) if not _is_estimator_attribute(name)}
    state = model.ESTIMATOR_MIGRATION.migrate_state(state)
    return {"class": root["kind"], "state": state, "custom_attributes": custom}


def _is_estimator_attribute(name: str) -> bool:
    return _ESTIMATOR_ATTRIBUTES.fullmatch(name) is not None


def _rename_step(name: str, estimator: Any) -> tuple[str, Any]:
    """`make_pipeline` names a step after its class, with a number if the class is repeated."""
    stem, separator, number = name.partition("-")
    if _STEP_NAMES.get(stem) is type(estimator):
        stem = type(estimator).__name__.lower()
    return stem + separator + number, estimator

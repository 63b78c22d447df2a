"""The declaration of how one class of format 1 maps to the current code."""

from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from pipeseer.saving.registry import State, create_instance


@dataclass(frozen=True)
class ClassMigration:
    """The changes to a class since format 1, applied in the order of the attributes below.

    Objects are migrated bottom-up, so the values in a state are already current objects.

    Attributes
    ----------
    renamed : former attribute names and their current names. A former name `"members.rows"`
        renames the key `rows` of the dictionary, or of each dictionary in the list, `members`.
    added : attributes that format 1 lacks, and the values that preserve its behavior.
    converted : by current attribute name, a function from the former value to the current value.
    update : a function that modifies the whole state in place.
    dropped : attributes to discard.
    target : the current class. If the class no longer exists, a function that takes the state as
        keyword arguments, such as `dict`, and whose result the parent's migration consumes.
    """

    target: Callable[..., Any]
    renamed: Mapping[str, str] = field(default_factory=dict)
    added: Mapping[str, Any] = field(default_factory=dict)
    converted: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    update: Callable[[State], None] | None = None
    dropped: Collection[str] = ()

    def migrate_state(self, state: State) -> State:
        """Return the current state. A rule for an attribute that is absent has no effect."""
        state = deepcopy(dict(self.added)) | rename_keys(state, self.renamed)
        state |= {
            name: convert(state[name]) for name, convert in self.converted.items() if name in state
        }
        if self.update is not None:
            self.update(state)
        return {name: value for name, value in state.items() if name not in self.dropped}

    def create_instance(self, state: State) -> Any:
        state = self.migrate_state(state)
        if isinstance(self.target, type) and self.target.__module__.startswith("pipeseer."):
            return create_instance(self.target, state)
        return self.target(**state)


def rename_keys(value: Any, names: Mapping[str, str]) -> Any:
    """Copy a dictionary or a list of dictionaries. `names` is as `ClassMigration.renamed`."""
    if not names or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [rename_keys(item, names) for item in value]
    result = {}
    for key, item in value.items():
        prefix = f"{key}."
        nested = {old[len(prefix) :]: new for old, new in names.items() if old.startswith(prefix)}
        result[names.get(key, key)] = rename_keys(item, nested)
    return result

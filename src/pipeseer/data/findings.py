"""The decisions made about a dataset, with their reasons."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from pipeseer.data.blocks import Task

MAX_LISTED_NAMES = 8


class LeakWarning(UserWarning):
    """A column causes target leakage."""


class TargetWarning(UserWarning):
    """The target appears to belong to another task."""


class DriftWarning(UserWarning):
    """A column has far more missing, unseen or unparsable values than in training."""


class DiagnosticCode(StrEnum):
    """The subject of a `Diagnostic`. Code branches on this, never on the text."""

    OTHER = auto()
    EXCLUDED_ROWS = auto()
    MISSING_VALUES = auto()
    NUMBER_FORMAT = auto()
    DROPPED_COLUMNS = auto()
    TARGET = auto()
    CLASSES = auto()
    TARGET_LEAKAGE = auto()
    GROUP_LEAKAGE = auto()
    TEMPORAL_DRIFT = auto()
    TREND = auto()
    DUPLICATE_ROWS = auto()
    TIME_BUDGET = auto()
    REFIT = auto()
    MONOTONIC = auto()
    QUANTILES = auto()


@dataclass
class ColumnFinding:
    name: str
    column_type: str  # A `ColumnType`, or "dropped".
    reason: str = ""


@dataclass(frozen=True)
class Diagnostic:
    """A message for the user. It quotes no feature value that fewer than five rows share."""

    text: str
    prominent: bool = False
    code: DiagnosticCode = DiagnosticCode.OTHER


@dataclass
class DataDiagnostics:
    """What `fit` decided about the data. Print it for a summary.

    Attributes
    ----------
    task : {"binary", "multiclass", "regression"}
    columns : list of ColumnFinding
        The type of each input column, or the reason why it was dropped.
    notes : list of Diagnostic
        Further decisions. Prominent ones are printed as warnings.
    folds : str
        A description of the validation splits.
    """

    task: Task
    columns: list[ColumnFinding] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)
    folds: str = ""

    def add_note(self, code: DiagnosticCode, text: str, prominent: bool = False) -> None:
        self.notes.append(Diagnostic(text, prominent, code))

    def names(self, kind: str) -> list[str]:
        """Return the names of the columns of one type.

        Parameters
        ----------
        kind : {"number", "category", "date", "text", "dropped"}

        Returns
        -------
        names : list of str
        """
        return [column.name for column in self.columns if column.column_type == kind]

    def to_dict(self) -> dict[str, Any]:
        """Return the diagnostics as JSON-compatible values."""
        columns = [
            {"name": column.name, "kind": column.column_type, "reason": column.reason}
            for column in self.columns
        ]
        notes = [vars(note) | {"code": note.code.value} for note in self.notes]
        return {"task": self.task, "columns": columns, "notes": notes, "folds": self.folds}

    def __str__(self) -> str:
        groups: dict[tuple[str, str], list[str]] = {}
        for column in self.columns:
            groups.setdefault((column.column_type, column.reason), []).append(column.name)
        order = ["number", "category", "date", "text", "dropped"]
        lines = [f"Task: {self.task}"]
        for column_type, reason in sorted(groups, key=lambda key: (order.index(key[0]), key[1])):
            heading = column_type.capitalize() + (f" ({reason})" if reason else "")
            lines.append(f"{heading}: {format_names(groups[column_type, reason])}")
        if self.folds:
            lines.append(f"Folds: {self.folds}")
        lines += [f"Note: {note.text}" for note in self.notes if not note.prominent]
        lines += [f"WARNING: {note.text}" for note in self.notes if note.prominent]
        return "\n".join(lines)


def format_names(names: list[str]) -> str:
    """Join `names` on one line, truncating long names and long lists."""
    listed = [" ".join(name.split()) for name in names[:MAX_LISTED_NAMES]]
    text = ", ".join(name if len(name) <= 40 else name[:37] + "..." for name in listed)
    omitted_count = len(names) - len(listed)
    return text + (f" and {omitted_count:,} more" if omitted_count else "")

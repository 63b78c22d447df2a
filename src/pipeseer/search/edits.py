"""The game without a grammar: insert, delete or replace a primitive (AlphaD3M, section 2)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipeseer.space.pipeline import PipelineSpec, StepSpec
from pipeseer.space.primitive import PrimitiveSpec

MAX_STEPS, MAX_EDITS = 6, 12


@dataclass(frozen=True, eq=False)
class Edit:
    """An action that assigns `replacement` to `steps[start:stop]`."""

    name: str
    start: int = 0
    stop: int = 0
    replacement: tuple[str, ...] = ()

    @property
    def primitives(self) -> frozenset[str]:
        return frozenset(self.replacement)

    def __str__(self) -> str:
        return self.name


FINISH, CONTINUE = Edit("finish"), Edit("go on")  # Stored derivations contain these names.


class EditState(NamedTuple):
    history: tuple[Edit, ...]
    steps: tuple[str, ...]


class EditGame:
    """Edit an initially empty pipeline. Each edit is followed by `FINISH` or `CONTINUE`.

    A pipeline is a chain of transformers in any order followed by a learner, all with default
    hyperparameters. The first edit inserts the learner.
    """

    def __init__(self, primitives: Mapping[str, PrimitiveSpec]) -> None:
        self._transformers = [name for name, p in primitives.items() if p.role == "transformer"]
        self._learners = [name for name, p in primitives.items() if p.role == "learner"]
        self._edits: dict[str, Edit] = {}

    def get_initial_state(self) -> EditState:
        return EditState((), ())

    def get_legal_actions(self, state: EditState) -> Sequence[Edit]:
        history, steps = state
        if not history:
            return [self._get_insertion(0, name) for name in self._learners]
        if history[-1] is FINISH:
            return ()
        if history[-1] is not CONTINUE:
            has_edits = self._transformers or len(self._learners) > 1
            can_continue = has_edits and len(history) < 2 * MAX_EDITS - 1
            return (FINISH, CONTINUE) if can_continue else (FINISH,)
        last = len(steps) - 1
        indices = range(len(steps) if len(steps) < MAX_STEPS else 0)
        edits = [self._get_insertion(i, name) for i in indices for name in self._transformers]
        edits += [self._get_edit(f"delete step {i + 1}", i, i + 1) for i in range(last)]
        return edits + [
            self._get_edit(f"replace step {index + 1} by {name}", index, index + 1, name)
            for index, current in enumerate(steps)
            for name in (self._learners if index == last else self._transformers)
            if name != current
        ]

    def apply_action(self, state: EditState, action: Edit) -> EditState:
        steps = (*state.steps[: action.start], *action.replacement, *state.steps[action.stop :])
        return EditState((*state.history, action), steps)

    def build_pipeline(self, state: EditState) -> PipelineSpec:
        return PipelineSpec(tuple(map(StepSpec, state.steps[:-1])), StepSpec(state.steps[-1]))

    def find_actions(self, pipeline: PipelineSpec) -> Sequence[Edit] | None:
        names = [step.name for step in pipeline.steps()]
        *transformers, learner = names
        if (
            len(names) > MAX_STEPS
            or learner not in self._learners
            or not set(transformers).issubset(self._transformers)
            or self.build_pipeline(EditState((), tuple(names))) != pipeline
        ):
            return None
        actions = [self._get_insertion(0, learner)]
        for index, name in enumerate(transformers):
            actions += [CONTINUE, self._get_insertion(index, name)]
        return [*actions, FINISH]

    def _get_insertion(self, index: int, name: str) -> Edit:
        return self._get_edit(f"insert {name} as step {index + 1}", index, index, name)

    def _get_edit(self, name: str, start: int, stop: int, *replacement: str) -> Edit:
        """Intern edits, which compare by identity."""
        if name not in self._edits:
            self._edits[name] = Edit(name, start, stop, replacement)
        return self._edits[name]

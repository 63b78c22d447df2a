"""Build unfitted scikit-learn estimators from pipeline specifications."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from sklearn import pipeline as sk
from sklearn.base import BaseEstimator
from sklearn.preprocessing import FunctionTransformer

from pipeseer.data.blocks import MonotonicSigns
from pipeseer.space.pipeline import Chain, PipelineSpec, StepSpec, UnionSpec
from pipeseer.space.primitive import PrimitiveSpec
from pipeseer.space.primitives.log_target import unwrap_estimator
from pipeseer.space.primitives.monotonic import (
    MASK_STEP,
    MONOTONIC_STEP,
    create_monotonic_primitives,
)
from pipeseer.space.primitives.selectors import ColumnSelector
from pipeseer.tasks.objectives import get_objective


@dataclass(frozen=True)
class PipelineBuilder:
    """Builds estimators for one `Objective.name`, seed and set of monotonic constraints."""

    primitives: Mapping[str, PrimitiveSpec]
    objective: str
    seed: int
    monotonic_signs: MonotonicSigns = ()

    def __post_init__(self) -> None:
        if self.monotonic_signs:
            added = create_monotonic_primitives(self.monotonic_signs)
            object.__setattr__(self, "primitives", {**self.primitives, **added})

    def build_step(self, step: StepSpec) -> BaseEstimator:
        if step.name == "columns":  # Implied where a chain has no selector, in any grammar.
            return ColumnSelector()
        estimator = self.primitives[step.name].create_estimator(self.objective)
        seeds = {
            name: self.seed
            for name in estimator.get_params()
            if name.rpartition("__")[2] == "random_state"
        }
        return estimator.set_params(**seeds | dict(step.params))

    def get_feature_chain(self, pipeline: PipelineSpec) -> Chain:
        """Return the steps before the learner and its wrappers, with implied steps added."""
        chain = self._add_selectors(
            tuple(n for n in pipeline.features if not self._has_role(n, "target"))
        )
        if not self.monotonic_signs:
            return chain
        step = StepSpec(MONOTONIC_STEP).with_params(n_knots=self._get_monotonic_knots(pipeline))
        return (UnionSpec((chain, (StepSpec("numbers"), step))),)

    def build_learner(self, pipeline: PipelineSpec) -> BaseEstimator:
        """Build the learner inside its calibration and target wrappers."""
        objective = get_objective(self.objective)
        if objective.family not in (supported := self.primitives[pipeline.learner.name].objectives):
            raise ValueError(
                f"{pipeline.learner.name} supports the objectives {', '.join(sorted(supported))}; "
                f"got objective={self.objective!r}."
            )
        estimator = self.build_step(pipeline.learner)
        if self.monotonic_signs:
            count = len(self.monotonic_signs) * max(1, self._get_monotonic_knots(pipeline))
            estimator.set_params(monotonic_count=count)
        if objective.is_classification and not hasattr(estimator, "predict_proba"):
            from sklearn.calibration import CalibratedClassifierCV

            estimator = CalibratedClassifierCV(estimator, cv=3, ensemble=False)
        for node in reversed(pipeline.features):
            if isinstance(node, StepSpec) and self._has_role(node, "target"):
                estimator = self.build_step(node).set_params(estimator=estimator)
        return estimator

    def build_pipeline(self, pipeline: PipelineSpec, steps: int | None = None) -> sk.Pipeline:
        """Build the whole pipeline. An iterative learner trains for `steps`, if given."""
        learner = self.build_learner(pipeline)
        if steps is not None:
            unwrap_estimator(learner).set_params(steps=steps)
        return build_pipeline([*map(self._build_node, self.get_feature_chain(pipeline)), learner])

    def _build_node(self, node: StepSpec | UnionSpec) -> BaseEstimator:
        if isinstance(node, StepSpec):
            return self.build_step(node)
        return build_union([[self._build_node(n) for n in branch] for branch in node.branches])

    def _get_monotonic_knots(self, pipeline: PipelineSpec) -> int:
        if (knots := self.primitives[pipeline.learner.name].monotonic_knots) is None:
            raise ValueError(f"{pipeline.learner.name} does not support monotonic_cst.")
        return knots

    def _has_role(self, node: StepSpec | UnionSpec, role: str) -> bool:
        return isinstance(node, StepSpec) and self.primitives[node.name].role == role

    def _add_selectors(self, chain: Chain) -> Chain:
        if chain and isinstance(chain[0], UnionSpec):
            return (UnionSpec(tuple(map(self._add_selectors, chain[0].branches))), *chain[1:])
        if not (chain and self._has_role(chain[0], "selector")):
            chain = (StepSpec("columns"), *chain)
        # The numeric columns come first in `columns`, so their indices are the same.
        if self.monotonic_signs and _reads_numbers(self.build_step(cast(StepSpec, chain[0]))):
            return (chain[0], StepSpec(MASK_STEP), *chain[1:])
        return chain


def _reads_numbers(selector: ColumnSelector) -> bool:
    return selector.column_type in ("numbers", "columns")


def build_pipeline(estimators: Sequence[BaseEstimator]) -> sk.Pipeline:
    return sk.make_pipeline(*estimators or [FunctionTransformer()])


def build_union(branches: Sequence[Sequence[BaseEstimator]]) -> sk.FeatureUnion:
    return sk.make_union(*map(build_pipeline, branches))

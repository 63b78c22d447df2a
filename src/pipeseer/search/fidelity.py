"""Read the scheduling metadata of a pipeline's learner. Custom learners have the defaults."""

from dataclasses import replace

from pipeseer.space.pipeline import PipelineSpec
from pipeseer.space.primitive import Fidelity
from pipeseer.space.registry import BUILTIN_PRIMITIVES


def get_fidelity(pipeline: PipelineSpec) -> Fidelity | None:
    primitive = BUILTIN_PRIMITIVES.get(pipeline.learner.name)
    return None if primitive is None else primitive.fidelity


def remove_fidelity(pipeline: PipelineSpec) -> PipelineSpec:
    """Unset the learner's fidelity hyperparameter."""
    if (fidelity := get_fidelity(pipeline)) is None:
        return pipeline
    params = tuple(param for param in pipeline.learner.params if param[0] != fidelity.parameter)
    return replace(pipeline, learner=replace(pipeline.learner, params=params))


def get_row_limit(pipeline: PipelineSpec) -> int | None:
    """Return the limit on training rows that the learner's hyperparameters set, if any."""
    primitive = BUILTIN_PRIMITIVES.get(pipeline.learner.name)
    if primitive is None or primitive.row_limit_parameter is None:
        return None
    limit = dict(pipeline.learner.params).get(primitive.row_limit_parameter)
    return limit if isinstance(limit, int) else None


def has_baseline_learner(pipeline: PipelineSpec) -> bool:
    primitive = BUILTIN_PRIMITIVES.get(pipeline.learner.name)
    return primitive is not None and primitive.is_baseline

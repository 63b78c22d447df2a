"""Check whether a pipeline applies to a dataset, and adapt it to a wide one."""

import re
from math import inf

from pipeseer.provenance.records import Profile
from pipeseer.search.fidelity import has_baseline_learner
from pipeseer.space.pipeline import PipelineSpec, StepSpec
from pipeseer.space.registry import BUILTIN_PRIMITIVES
from pipeseer.space.syntax import parse_pipeline

MAX_UNSELECTED_COLUMNS = 400
MAX_BASELINE_COLUMNS = 30_000  # For the baseline learner, on dense data.
FEATURE_SELECTOR = StepSpec("screen", (("max_features", 300),))


def is_applicable(pipeline: PipelineSpec, profile: Profile) -> bool:
    """Return False if any step declares that it has no effect or exceeds a size limit."""
    steps = list(pipeline.steps())
    names = {step.name for step in steps}
    return all(
        BUILTIN_PRIMITIVES[step.name].is_applicable(dict(step.params), names, profile.statistics)
        for step in steps
        if step.name in BUILTIN_PRIMITIVES
    )


def add_feature_selection(pipeline: PipelineSpec, profile: Profile) -> PipelineSpec:
    """On a wide dataset, insert `FEATURE_SELECTOR` at the start of each numeric branch."""
    limit: float = MAX_UNSELECTED_COLUMNS
    if has_baseline_learner(pipeline):
        limit = inf if "row_nonzeros" in profile.statistics else MAX_BASELINE_COLUMNS
    if profile.statistics["numbers"] <= limit:
        return pipeline
    if any(step.name == FEATURE_SELECTOR.name for step in pipeline.steps()):
        return pipeline
    return parse_pipeline(re.sub(r"\bnumbers\b", f"numbers {FEATURE_SELECTOR}", str(pipeline)))


def specialize_pipeline(pipeline: PipelineSpec, profile: Profile) -> PipelineSpec | None:
    """Adapt a pool's pipeline to a dataset's columns. Return None if it is not applicable."""
    pruned = pipeline.prune_column_types(profile.block_names)
    if pruned is None or not is_applicable(pruned, profile):
        return None
    if any(profile.task not in BUILTIN_PRIMITIVES[step.name].tasks for step in pruned.steps()):
        return None
    return add_feature_selection(pruned, profile)

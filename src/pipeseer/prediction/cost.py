"""A pipeline's cost on one fold, composed from the formulas of its primitives."""

from math import inf

from pipeseer.data.blocks import BLOCK_NAMES
from pipeseer.provenance.records import Profile
from pipeseer.space.cost import (
    Cost,
    Workload,
    estimate_elementwise_cost,
    estimate_unknown_learner_cost,
)
from pipeseer.space.pipeline import Chain, PipelineSpec, StepSpec
from pipeseer.space.primitive import PrimitiveSpec
from pipeseer.space.registry import BUILTIN_PRIMITIVES

SECONDS_PER_COPIED_CELL = 2e-9
DENSE_CELLS_PER_NONZERO = 10


def estimate_cost(pipeline: PipelineSpec, profile: Profile, rows: int) -> Cost:
    """Estimate training `pipeline` on `rows` rows of the dataset that `profile` describes."""
    features = _FeatureCost(profile, rows)
    width = features.add_chain(pipeline.features, features.input_width)
    primitive = BUILTIN_PRIMITIVES.get(pipeline.learner.name)
    formula = primitive.estimate_learner_cost if primitive else estimate_unknown_learner_cost
    width = features.get_processed_width(primitive, width)
    cost = formula(dict(pipeline.learner.params), Workload(rows, width, profile.statistics))
    return Cost(
        features.seconds + cost.start,
        cost.step,
        cost.steps,
        max(features.stall, cost.stall),
        features.bytes + cost.bytes,
    )


class _FeatureCost:
    """Accumulates the cost of the steps before the learner."""

    def __init__(self, profile: Profile, rows: int) -> None:
        self.statistics, self.rows = profile.statistics, rows
        self.input_width = sum(self.statistics[column_type] for column_type in BLOCK_NAMES)
        self.sparse_width = DENSE_CELLS_PER_NONZERO * self.statistics.get("row_nonzeros", inf)
        copied_width = min(self.input_width, self.sparse_width)
        self.seconds = self.stall = rows * copied_width * SECONDS_PER_COPIED_CELL
        self.bytes = rows * copied_width * 4

    def get_processed_width(self, primitive: PrimitiveSpec | None, width: float) -> float:
        """Return the dense width of equal cost. Only `keeps_sparse` steps preserve sparsity."""
        if not (primitive and primitive.keeps_sparse):
            self.sparse_width = inf
        return min(width, self.sparse_width)

    def add_chain(self, chain: Chain, width: float) -> float:
        """Add the cost of `chain` on `width` input columns, and return its output width."""
        for node in chain:
            if not isinstance(node, StepSpec):
                width = sum(self.add_chain(branch, width) for branch in node.branches)
                seconds = self.rows * width * SECONDS_PER_COPIED_CELL
            elif node.name in BLOCK_NAMES:  # These selectors return a view.
                width = self.statistics[node.name]
                continue
            else:
                primitive = BUILTIN_PRIMITIVES.get(node.name)
                formula = (
                    primitive.estimate_transform_cost if primitive else estimate_elementwise_cost
                )
                processed_width = self.get_processed_width(primitive, width)
                workload = Workload(self.rows, processed_width, self.statistics)
                output_width, seconds = formula(dict(node.params), workload)
                width = output_width if processed_width == width else width
            self.seconds, self.stall = self.seconds + seconds, max(self.stall, seconds)
            self.bytes += 3 * self.rows * min(width, self.sparse_width)
        return width

"""The metadata that a primitive declares about its estimator."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from sklearn.base import BaseEstimator

from pipeseer.data.blocks import Task
from pipeseer.space.cost import (
    Cost,
    Params,
    Statistics,
    TransformCost,
    Workload,
    estimate_elementwise_cost,
    estimate_unknown_learner_cost,
)
from pipeseer.tasks.objectives import ABSOLUTE_ERROR, LOG_LOSS, SQUARED_ERROR

Role = Literal["selector", "transformer", "target", "learner"]

CLASSIFICATION: frozenset[Task] = frozenset({"binary", "multiclass"})
REGRESSION: frozenset[Task] = frozenset({"regression"})
BASIC_OBJECTIVES = frozenset({LOG_LOSS.family, SQUARED_ERROR.family, ABSOLUTE_ERROR.family})
"""The objectives for which any classifier or regressor gives usable predictions."""


class Fidelity(NamedTuple):
    """The hyperparameter that trades a learner's accuracy for training time.

    Attributes
    ----------
    parameter : str
        The hyperparameter's name.
    values : tuple of float
        The values that the scheduler chooses from, most expensive first.
    has_exact_cost : bool
        Whether the cost formula is more accurate than the surrogate's cost prediction.
    """

    parameter: str
    values: tuple[float, ...]
    has_exact_cost: bool = False


def _is_always_applicable(
    params: Params, step_names: Collection[str], statistics: Statistics
) -> bool:
    return True


@dataclass(frozen=True)
class PrimitiveSpec:
    """A terminal symbol of the grammar.

    Attributes
    ----------
    name : str
        The name in grammars, pipelines and stores.
    role : {"selector", "transformer", "target", "learner"}
        A selector reads the typed columns and starts a chain. A transformer maps a matrix to a
        matrix. A target primitive directly precedes the learner, and wraps it as its `estimator`.
    create_estimator : callable
        Creates an unfitted estimator for an `Objective.name`. The step's hyperparameters and the
        seed are then applied with `set_params`.
    tasks : frozenset of str
        The supported tasks.
    objectives : frozenset of str
        The `Objective.family` values that a learner can be trained for.
    version : int
        Incremented when results change, which invalidates the recorded runs of this primitive.
    requires : str or None
        An optional package. Without it the primitive is removed from the grammar.
    in_thread : bool
        Whether the estimator releases the GIL, and has a bounded cost or short iterations. All
        others run in a worker process, which can be terminated.
    mutates_input : bool
        Whether the estimator may overwrite its input, and so needs a copy of cached features.
    uses_target : bool
        Whether the fitted transformer depends on the target. If not, several targets share it.
    keeps_sparse : bool
        Whether the estimator processes a `SparseBlock` in time proportional to its nonzero values.
    reads_row_chunks : bool
        Whether the transformer reads its training input only by indexing samples or chunks of
        rows. On a large table, that input is then never computed in full.
    is_iterative : bool
        Whether the learner is an `IterativeLearner`, which is usable when stopped at a deadline.
    searched_by_default : bool
        Whether the guided search proposes the learner when the user has named no learners.
    is_opt_in : bool
        Whether it is absent from the default grammar. A grammar that has it gets one evaluation.
    is_baseline : bool
        Whether the learner is the cheap one that provides the first model. It gets a smaller
        fraction of the budget, and no feature selection on wide datasets.
    scales_with_rows : bool
        Whether the learner improves enough with more rows to keep a slot in successive halving.
    fidelity : Fidelity or None
        The hyperparameter that the scheduler adapts to the budget.
    row_limit_parameter : str or None
        The hyperparameter that limits the training row count.
    monotonic_knots : int or None
        For a learner with the parameter `monotonic_count`: the `n_knots` of the `MonotonicFeatures`
        that it reads. None if it cannot satisfy a monotonic constraint.
    is_applicable : callable
        Takes the step's hyperparameters, the names of all steps in the pipeline, and the dataset's
        statistics. False means that the step has no effect or exceeds a size limit, so searches
        propose it last.
    estimate_transform_cost, estimate_learner_cost : callable
        The cost formula for the primitive's role, given hyperparameters and a `Workload`.
    """

    name: str
    role: Role
    create_estimator: Callable[[str], BaseEstimator]
    tasks: frozenset[Task] = CLASSIFICATION | REGRESSION
    objectives: frozenset[str] = BASIC_OBJECTIVES
    version: int = 1
    requires: str | None = None
    in_thread: bool = False
    mutates_input: bool = True
    uses_target: bool = True
    keeps_sparse: bool = False
    reads_row_chunks: bool = False
    is_iterative: bool = False
    searched_by_default: bool = False
    is_opt_in: bool = False
    is_baseline: bool = False
    scales_with_rows: bool = True
    fidelity: Fidelity | None = None
    row_limit_parameter: str | None = None
    monotonic_knots: int | None = None
    is_applicable: Callable[[Params, Collection[str], Statistics], bool] = _is_always_applicable
    estimate_transform_cost: Callable[[Params, Workload], TransformCost] = estimate_elementwise_cost
    estimate_learner_cost: Callable[[Params, Workload], Cost] = estimate_unknown_learner_cost


declare_step = partial(PrimitiveSpec, in_thread=True, mutates_input=False)
"""Declare a selector, transformer or target primitive that is implemented in this package."""

declare_learner = partial(declare_step, role="learner", is_iterative=True, searched_by_default=True)
"""Declare an `IterativeLearner` that runs in a thread and is searched by default."""

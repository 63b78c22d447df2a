"""The inference plan: the fitted pipelines of an ensemble as one graph without repeated steps."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from pipeseer.data.blocks import Blocks, count_rows, take_rows
from pipeseer.runtime.threads import create_thread_pool, limit_blas_threads
from pipeseer.space.applying import concatenate_columns, predict_learner

MIN_CHUNK_ROWS, MAX_CHUNK_ROWS, MAX_CHUNK_CELLS = 128, 4096, 2_000_000


@dataclass(frozen=True)
class PlanNode:
    """Applies `transformer` to its one input, or concatenates its inputs if that is None.

    `inputs` are indices of earlier nodes. The index -1 stands for the encoded table.
    """

    transformer: Any
    inputs: tuple[int, ...]


@dataclass(frozen=True)
class PlanTerm:
    """A weighted learner, whose features are the output of the node `input`."""

    weight: float
    learner: Any
    input: int


class InferencePlan:
    """Fitted pipelines as a directed acyclic graph, in which a shared transformer appears once.

    Parameters
    ----------
    weighted_pipelines : iterable of (float, Pipeline)
        The terms, in order. The weights of a repeated pipeline are added.
    """

    def __init__(self, weighted_pipelines: Iterable[tuple[float, Pipeline]]) -> None:
        self.nodes: list[PlanNode] = []
        self.terms: list[PlanTerm] = []
        self._node_indices: dict[tuple[int, tuple[int, ...]], int] = {}
        self._last_term_indices: dict[int, int] = {}
        merged: dict[int, tuple[float, Pipeline]] = {}
        for weight, pipeline in weighted_pipelines:
            merged[id(pipeline)] = weight + merged.get(id(pipeline), (0.0,))[0], pipeline
        for weight, pipeline in merged.values():
            features = self._add_steps(pipeline.steps[:-1], -1)
            self.terms.append(PlanTerm(weight, pipeline.steps[-1][1], features))

    def _add_steps(self, steps: list[tuple[str, Any]], index: int) -> int:
        for _, step in steps:
            if isinstance(step, FeatureUnion):
                branches = (self._add_steps(item.steps, index) for _, item in step.transformer_list)
                index = self._add_node(None, tuple(branches))
            elif not (isinstance(step, FunctionTransformer) and step.func is None):
                index = self._add_node(step, (index,))
        return index

    def _add_node(self, transformer: Any, inputs: tuple[int, ...]) -> int:
        index = self._node_indices.setdefault((id(transformer), inputs), len(self.nodes))
        if index == len(self.nodes):
            self.nodes.append(PlanNode(transformer, inputs))
        self._last_term_indices[index] = len(self.terms)
        return index

    def iter_features(
        self, table: Any, transform: Callable[[Any, Any], Any], concatenate: Callable[[list], Any]
    ) -> Iterator[tuple[PlanTerm, Any]]:
        """Yield each term with its features, as computed by a backend's two operations.

        Each node is computed once, and released after the last term that depends on it.
        """
        values: dict[int, Any] = {}

        def compute(index: int) -> Any:
            if index < 0:
                return table
            if index not in values:
                node = self.nodes[index]
                inputs = [compute(source) for source in node.inputs]
                step = node.transformer
                values[index] = concatenate(inputs) if step is None else transform(step, inputs[0])
            return values[index]

        for term_index, term in enumerate(self.terms):
            yield term, compute(term.input)
            for index in [i for i in values if self._last_term_indices[i] == term_index]:
                del values[index]

    def iter_outputs(self, blocks: Blocks, n_classes: int) -> Iterator[tuple[float, np.ndarray]]:
        """Yield each term's weight and predictions, computed with NumPy."""
        for term, features in self.iter_features(blocks, apply_transformer, concatenate_columns):
            yield term.weight, predict_learner(term.learner, features, n_classes)


def deduplicate_steps(pipelines: Iterable[Pipeline]) -> None:
    """Make equal fitted steps with equal inputs one object, which a plan then runs once."""
    steps_by_key: dict[tuple[str, ...], Any] = {}

    def deduplicate(steps: list[tuple[str, Any]], count: int, input_key: tuple[str, ...]) -> None:
        for index, (name, step) in enumerate(steps[:count]):
            key = (*input_key, joblib.hash(step))
            if key not in steps_by_key and isinstance(step, FeatureUnion):
                for _, branch in step.transformer_list:
                    deduplicate(branch.steps, len(branch.steps), input_key)
            steps[index], input_key = (name, steps_by_key.setdefault(key, step)), key

    for pipeline in pipelines:
        deduplicate(pipeline.steps, len(pipeline.steps) - 1, ())


def apply_transformer(transformer: Any, X: Any) -> Any:
    output = transformer.transform(X)
    return output.to_numpy() if hasattr(output, "to_numpy") else output


def map_row_chunks(
    function: Callable[[Blocks], np.ndarray], blocks: Blocks, n_jobs: int | None
) -> np.ndarray:
    """Apply `function` to chunks of rows in at most `n_jobs` threads, and concatenate."""
    row_count = count_rows(blocks)
    if row_count == 1:  # Limiting the BLAS threads would take longer than the prediction.
        return function(blocks)
    is_small = row_count <= 2 * MIN_CHUNK_ROWS
    thread_count = 1 if is_small else joblib.effective_n_jobs(n_jobs or -1)
    column_count = sum(block.shape[1] for block in blocks.values())
    # The chunk size affects rounding, so it does not depend on `n_jobs`.
    chunk_count = 1 if is_small else joblib.effective_n_jobs(-1)
    size = min(-(-row_count // chunk_count), MAX_CHUNK_ROWS, MAX_CHUNK_CELLS // column_count)
    size = max(size, MIN_CHUNK_ROWS)
    chunks = (
        take_rows(blocks, slice(i, i + size), keep_sparse=True) for i in range(0, row_count, size)
    )
    with limit_blas_threads():
        if thread_count == 1:
            return np.concatenate(list(map(function, chunks)))
        with create_thread_pool(thread_count) as threads:
            return np.concatenate(list(threads.map(function, chunks)))

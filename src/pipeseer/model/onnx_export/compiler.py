"""Compile an ensemble's inference plan to a graph, from raw inputs to predictions."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from pipeseer.data.blocks import BLOCK_NAMES
from pipeseer.model.ensemble import QuantileModel, WeightedEnsemble
from pipeseer.model.onnx_export.graph import Graph, Tensor, ValueInfo, hstack
from pipeseer.model.onnx_export.inputs import Input, encode_numbers, gather_block
from pipeseer.model.onnx_export.learners import convert_learner
from pipeseer.model.onnx_export.transformers import TRANSFORMER_CONVERTERS
from pipeseer.space.primitives.selectors import ColumnSelector

CHUNK_ROWS = 256  # Rows per loop iteration, which bounds the memory of a run.
ROW_COUNT_INPUT = ValueInfo(
    "rows", np.dtype(float), ("rows", 1), "Any values. Only the row count is used."
)


def compile_ensemble(
    ensemble: WeightedEnsemble, inputs: dict[str, list[Input]]
) -> tuple[Graph, list[Input]]:
    """Return the graph, and the `inputs` that it uses, in column order."""
    prefix = "_"
    while any(item.name.startswith(prefix) for block in inputs.values() for item in block):
        prefix += "_"
    graph = Graph(prefix)
    body = graph.create_subgraph()
    iteration, condition = (
        body.add_input(ValueInfo(body.create_name(), np.dtype(dtype), ()))
        for dtype in (np.int64, bool)
    )
    start = iteration.reshape(1) * CHUNK_ROWS
    full_blocks: dict[str, Tensor] = {}

    @cache
    def slice_block(block_name: str) -> Tensor:
        """Slice this iteration's rows from a block."""
        full_blocks[block_name] = (
            gather_block(graph, inputs[block_name])
            if inputs[block_name]
            else _create_constant_block(graph)
        )
        chunk = body.add_node(
            "Slice",
            [full_blocks[block_name], start, start + CHUNK_ROWS],
            full_blocks[block_name].dtype,
        )
        return encode_numbers(chunk, ensemble.encoder_) if block_name == "numbers" else chunk

    def select(block_name: str) -> Tensor:
        if block_name == "columns":
            present = [item for item in BLOCK_NAMES if inputs.get(item)] or ["numbers"]
            return hstack([select(item).cast(np.float32) for item in present])
        return slice_block(block_name) / 86400 if block_name == "dates" else slice_block(block_name)

    def compile_mean(part: WeightedEnsemble) -> Tensor:
        mean = _aggregate_terms(part, select, part.class_count)
        mean = mean + part.offset if part.offset else mean
        if (trend := part.trend) is not None:
            times = slice_block(trend.block_name).take_columns([trend.column_index]).cast(float)
            offsets = (times - trend.origin).replace_where(times.is_nan(), 0)
            mean = mean + offsets * trend.get_slope(part.predictor_indices_)
        return mean if part.min_prediction is None else mean.apply("Max", part.min_prediction)

    class_count, parts = ensemble.class_count, [ensemble, *ensemble.quantile_ensembles]
    mean = hstack(list(map(compile_mean, parts)))
    used_inputs = sorted(
        (i for block_name in full_blocks for i in inputs[block_name]),
        key=lambda i: i.schema.position,
    )
    graph.inputs += [item.to_value_info() for item in used_inputs]
    row_count = next(iter(full_blocks.values())).apply("Shape", dtype=np.int64, end=1)
    mean = _add_chunk_loop(mean, condition, row_count, class_count or len(parts))
    if class_count:
        _add_class_outputs(ensemble, mean)
    else:
        values = mean.take_columns([0]).reshape(-1)
        graph.add_output(values, "prediction", ("rows",), "The predicted value.")
    if ensemble.quantile_model is not None:
        _add_quantile_output(ensemble.quantile_model, mean)
    return graph, used_inputs


def _add_quantile_output(model: QuantileModel, predictions: Tensor) -> None:
    graph, count = predictions.graph, len(model.levels)
    values = predictions @ np.transpose(model.coefficients) + model.offsets
    operands = [values, graph.add_int64_constant([count])]
    values = graph.add_node("TopK", operands, float, extra_output_count=1, largest=0)  # Sorts.
    values = values if model.min_value is None else values.apply("Max", model.min_value)
    description = "One column per level, in the order of the metadata's `quantiles`."
    graph.add_output(values, "quantiles", ("rows", count), description)


def _create_constant_block(graph: Graph) -> Tensor:
    """Create the constant block of a model that uses no column."""
    shape = graph.add_input(ROW_COUNT_INPUT).apply("Shape", dtype=np.int64)
    return graph.add_node("ConstantOfShape", [shape], float, value=np.zeros(1))


def _aggregate_terms(
    ensemble: WeightedEnsemble, select: Callable[[str], Tensor], class_count: int
) -> Tensor:
    def convert(step: Any, X: Tensor) -> Tensor:
        if isinstance(step, ColumnSelector):
            return select(step.column_type)
        return TRANSFORMER_CONVERTERS[type(step)](step, X)

    terms = []
    for term, features in ensemble.build_plan().iter_features(None, convert, hstack):
        outputs = convert_learner(term.learner, features, class_count)
        terms.append((outputs.apply("Sqrt") if class_count else outputs) * term.weight)
    return reduce(Tensor.__add__, terms)


def _add_chunk_loop(chunk: Tensor, condition: Tensor, row_count: Tensor, width: int) -> Tensor:
    """Run the subgraph of `chunk` over all rows, and concatenate its outputs."""
    graph, body = row_count.graph, chunk.graph

    def create_sequence_info(name: str) -> ValueInfo:
        return ValueInfo(name, chunk.dtype, (None, width), sequence=True)

    extended = body.add_input(create_sequence_info(body.create_name())).apply(
        "SequenceInsert", chunk
    )
    body.add_output(condition, body.create_name(), ())
    body.outputs.append(create_sequence_info(extended.name))
    iteration_count = ((row_count + (CHUNK_ROWS - 1)) / CHUNK_ROWS).apply("Squeeze")
    empty = graph.add_constant(np.empty((0, width))).apply("SequenceConstruct")
    chunks = graph.add_node(
        "Loop", [iteration_count, graph.add_constant(np.array(True)), empty], float, body=body
    )
    return chunks.apply("ConcatFromSequence", axis=0)


def _add_class_outputs(ensemble: WeightedEnsemble, mean: Tensor) -> None:
    squares = mean * mean
    powers = (squares / squares.sum_axis1() + ensemble.probability_smoothing).apply(
        "Pow", ensemble.inverse_temperature
    )
    probabilities = powers / powers.sum_axis1()
    scaled = (
        probabilities
        if ensemble.decision_weights is None
        else probabilities * ensemble.decision_weights
    )
    class_indices = scaled.apply("ArgMax", dtype=np.int64, axis=1, keepdims=0)
    labels = convert_class_labels(ensemble.classes_)
    mean.graph.add_output(
        class_indices.lookup(labels), "prediction", ("rows",), "The predicted class."
    )
    description = "One column per class, in the order of the metadata's `classes`."
    mean.graph.add_output(probabilities, "probabilities", ("rows", len(labels)), description)


def convert_class_labels(classes: np.ndarray) -> np.ndarray:
    """Convert to bool, int64 or float64 if that is lossless, and otherwise to strings."""
    if classes.dtype.kind in "bf":
        return classes.astype(bool if classes.dtype == bool else float)
    if classes.dtype.kind in "iu" and classes.max() < 2**63:
        return classes.astype(np.int64)
    return np.array([str(label) for label in classes], object)

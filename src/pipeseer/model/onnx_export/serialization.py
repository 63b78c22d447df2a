"""Serialize a `Graph` to an ONNX protobuf."""

from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pipeseer.model.onnx_export.graph import ExportError, Graph, Node, ValueInfo

ML = "ai.onnx.ml"
ML_OPERATORS = frozenset({"LabelEncoder", "TreeEnsemble"})
OPSETS = {"": 20, ML: 5}
IR_VERSION = 10


def serialize_graph(graph: Graph, metadata: dict[str, str]) -> bytes:
    model = onnx.ModelProto(
        ir_version=IR_VERSION,
        producer_name="pipeseer",
        producer_version=version("pipeseer"),
        opset_import=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
    )
    helper.set_model_props(model, metadata)
    if (size := _estimate_bytes(graph)) > onnx.checker.MAXIMUM_PROTOBUF:
        raise ExportError(
            f"The model needs {size / 1e9:.1f} GB, and the limit for an ONNX file is 2 GB. Use "
            "distill(), or fit with ensemble=False or a smaller cv."
        )
    _fill_graph(model.graph, graph, "pipeseer")
    return model.SerializeToString()


def _estimate_bytes(value: Any) -> int:
    """Estimate the serialized size of a graph or a node attribute."""
    if isinstance(value, Graph):
        attributes = [item for node in value.nodes for item in node.attributes.values()]
        constants = [array for _, array in value.constants.values()]
        return sum(map(_estimate_bytes, attributes + constants))
    if isinstance(value, list):  # Each integer takes a tag byte and a varint of 7 bits per byte.
        bit_counts = np.frexp(np.array(value, float))[1]
        return len(value) + int(np.maximum(-(-bit_counts // 7), 1).sum())
    if isinstance(value, np.ndarray) and value.dtype == object:
        return sum(len(text.encode()) + 2 for text in value.flat)
    return getattr(value, "nbytes", 0)


def _fill_graph(proto: onnx.GraphProto, graph: Graph, name: str) -> None:
    """Fill `proto` in place, because the `onnx.helper.make_*` functions copy their arguments."""
    proto.name = name
    proto.input.extend(map(_convert_value_info, graph.inputs))
    proto.output.extend(map(_convert_value_info, graph.outputs))
    proto.initializer.extend(numpy_helper.from_array(a, n) for n, a in graph.constants.values())
    for node in graph.nodes:
        _fill_node(proto.node.add(), node)


def _fill_node(proto: onnx.NodeProto, node: Node) -> None:
    proto.op_type, proto.domain = node.op, ML if node.op in ML_OPERATORS else ""
    proto.input.extend(node.inputs)
    proto.output.extend(node.outputs)
    for name, value in node.attributes.items():
        if isinstance(value, Graph):
            _fill_graph(proto.attribute.add(name=name, type="GRAPH").g, value, name)
        elif isinstance(value, list):  # `make_attribute` would check the type of each element.
            proto.attribute.add(name=name, type="INTS", ints=value)
        else:
            proto.attribute.append(helper.make_attribute(name, _convert_attribute(value)))


def _convert_attribute(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return helper.np_dtype_to_tensor_dtype(value)
    return numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value


def _convert_value_info(info: ValueInfo) -> onnx.ValueInfoProto:
    make = (
        helper.make_tensor_sequence_value_info if info.sequence else helper.make_tensor_value_info
    )
    return make(info.name, _convert_attribute(info.dtype), info.shape, info.description)

"""Merge the graphs of several targets into one."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from pipeseer.model.onnx_export.graph import ExportError, Graph, Node


def merge_graphs(graphs: Mapping[str, Graph]) -> Graph:
    """The inputs are shared. Every other value, outputs included, gets the suffix `/TARGET`."""
    inputs = {info.name: info for graph in graphs.values() for info in graph.inputs}

    def add_suffix(target: str, graph: Graph, name: str) -> str:
        if name in inputs and any(info.name == name for info in graph.inputs):
            return name
        if (renamed := f"{name}/{target}") in inputs:
            raise ExportError(f"The column {renamed!r} has the name of an output: rename it.")
        return renamed

    merged = Graph("", list(inputs.values()))
    for target, graph in graphs.items():
        part = _rename_values(graph, partial(add_suffix, target, graph))
        merged.nodes += part.nodes
        merged.outputs += part.outputs
        merged.constants |= part.constants
    return merged


def _rename_values(graph: Graph, rename: Callable[[str], str]) -> Graph:
    def rename_node(node: Node) -> Node:
        attributes = {
            key: _rename_values(value, rename) if isinstance(value, Graph) else value
            for key, value in node.attributes.items()
        }
        inputs, outputs = (list(map(rename, names)) for names in (node.inputs, node.outputs))
        return Node(node.op, inputs, outputs, attributes)

    return Graph(
        graph.prefix,
        [replace(info, name=rename(info.name)) for info in graph.inputs],
        [replace(info, name=rename(info.name)) for info in graph.outputs],
        list(map(rename_node, graph.nodes)),
        {(rename(name),): (rename(name), array) for name, array in graph.constants.values()},
    )

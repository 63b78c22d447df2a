"""An ONNX graph as dataclasses, built with Python operators. Does not import `onnx`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

Shape = tuple[int | str | None, ...]


class ExportError(ValueError):
    """The model cannot be written as ONNX."""


@dataclass(frozen=True)
class Node:
    """An attribute is a number, a string, a list, an array, a dtype or a `Graph`."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class ValueInfo:
    """An input or output of a graph: a tensor, or a sequence of tensors if `sequence` is set."""

    name: str
    dtype: np.dtype
    shape: Shape
    description: str = ""
    sequence: bool = False


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Scalar and array operands are cast to its dtype."""

    graph: Graph
    name: str
    dtype: np.dtype

    __array_ufunc__ = None

    def apply(
        self, op: str, *others: Any, dtype: DTypeLike | None = None, **attributes: Any
    ) -> Tensor:
        operands = [self, *map(self._to_tensor, others)]
        return self.graph.add_node(
            op, operands, self.dtype if dtype is None else dtype, **attributes
        )

    def __add__(self, other: Any) -> Tensor:
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> Tensor:
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> Tensor:
        return self.apply("Mul", other)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Tensor:
        return self.apply("Div", other)

    def __floordiv__(self, other: Any) -> Tensor:
        return (self / other).apply("Floor")

    def __mod__(self, other: Any) -> Tensor:
        """Floored modulo, which the `Mod` operator does not support for floats."""
        return self - self // other * other

    def __matmul__(self, other: Any) -> Tensor:
        return self.apply("MatMul", other)

    def __lt__(self, other: Any) -> Tensor:
        return self.apply("Less", other, dtype=bool)

    def __gt__(self, other: Any) -> Tensor:
        return self.apply("Greater", other, dtype=bool)

    def __ge__(self, other: Any) -> Tensor:
        return self.apply("GreaterOrEqual", other, dtype=bool)

    def equals(self, other: Any) -> Tensor:
        return self.apply("Equal", other, dtype=bool)

    def is_nan(self) -> Tensor:
        return self.apply("IsNaN", dtype=bool)

    def cast(self, dtype: DTypeLike) -> Tensor:
        return self if self.dtype == dtype else self.apply("Cast", dtype=dtype, to=np.dtype(dtype))

    def clip(self, low: Any, high: Any) -> Tensor:
        """Propagate NaN and accept per-column bounds. The `Clip` operator guarantees neither."""
        return self.apply("Max", low).apply("Min", high)

    def replace_where(self, condition: Tensor, replacement: Any) -> Tensor:
        return self.graph.add_node(
            "Where", [condition, self._to_tensor(replacement), self], self.dtype
        )

    def take_columns(self, indices: Any) -> Tensor:
        return self.apply("Gather", self.graph.add_int64_constant(indices), axis=1)

    def lookup(self, table: np.ndarray) -> Tensor:
        """`table[self]`."""
        return self.graph.add_constant(table).apply("Gather", self)

    def reshape(self, *shape: int) -> Tensor:
        """A 0 keeps the size of that axis."""
        return self.apply("Reshape", self.graph.add_int64_constant(shape))

    def sum_axis1(self, keepdims: bool = True) -> Tensor:
        return self.apply("ReduceSum", self.graph.add_int64_constant([1]), keepdims=int(keepdims))

    def _to_tensor(self, other: Any) -> Tensor:
        if isinstance(other, Tensor):
            return other
        return self.graph.add_constant(np.asarray(other, self.dtype))


@dataclass
class Graph:
    """A graph whose intermediate values are named `prefix` followed by a counter."""

    prefix: str
    inputs: list[ValueInfo] = field(default_factory=list)
    outputs: list[ValueInfo] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    constants: dict[tuple, tuple[str, np.ndarray]] = field(default_factory=dict)
    name_counter: Iterator[int] = field(default_factory=count)

    def create_subgraph(self) -> Graph:
        """Create a loop body that shares this graph's name counter."""
        return Graph(self.prefix, name_counter=self.name_counter)

    def create_name(self) -> str:
        return f"{self.prefix}{next(self.name_counter)}"

    def add_node(
        self,
        op: str,
        operands: Sequence[Tensor],
        dtype: DTypeLike,
        extra_output_count: int = 0,
        **attributes: Any,
    ) -> Tensor:
        """Append a node and return its first output."""
        outputs = [self.create_name() for _ in range(1 + extra_output_count)]
        self.nodes.append(Node(op, [operand.name for operand in operands], outputs, attributes))
        return Tensor(self, outputs[0], np.dtype(dtype))

    def add_constant(self, array: np.ndarray) -> Tensor:
        """Equal arrays are stored once."""
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = self.create_name(), array
        return Tensor(self, self.constants[key][0], array.dtype)

    def add_int64_constant(self, values: Any) -> Tensor:
        return self.add_constant(np.asarray(values, np.int64))

    def add_input(self, value_info: ValueInfo) -> Tensor:
        self.inputs.append(value_info)
        return Tensor(self, value_info.name, value_info.dtype)

    def add_output(self, tensor: Tensor, name: str, shape: Shape, description: str = "") -> None:
        self.nodes.append(Node("Identity", [tensor.name], [name], {}))
        self.outputs.append(ValueInfo(name, tensor.dtype, shape, description))


def hstack(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate columns, with NumPy's type promotion."""
    dtype = np.result_type(*(part.dtype for part in parts))
    first, *others = (part.cast(dtype) for part in parts)
    return first.apply("Concat", *others, axis=1) if others else first

"""Builds an ONNX graph by tracing array arithmetic on symbols."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from reflectrec.arrays import Array


@dataclass
class Graph:
    nodes: list[NodeProto] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)

    def add_node(self, op_type: str, *inputs: Any, **attributes: Any) -> Symbol:
        """Add a node. An input that is not a symbol becomes a constant."""
        names = [
            value.name if isinstance(value, Symbol) else self._add_constant(value)
            for value in inputs
        ]
        output = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, names, [output], **attributes))
        return Symbol(self, output)

    def _add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(np.float32, copy=False)
        existing_names = (name for name, other in self.constants.items() if other is array)
        name = next(existing_names, f"constant_{len(self.constants)}")
        self.constants[name] = array
        return name


def _create_operator(op_type: str, is_reflected: bool = False) -> Callable[[Symbol, Any], Symbol]:
    def apply_operator(self: Symbol, other: Any) -> Symbol:
        other = other if isinstance(other, Symbol) else np.asarray(other, dtype=np.float32)
        return self.graph.add_node(op_type, *((other, self) if is_reflected else (self, other)))

    return apply_operator


@dataclass(frozen=True)
class Symbol:
    """A value in a graph, with float32 arithmetic and the methods that `ops.backend` calls."""

    graph: Graph
    name: str

    __array_ufunc__ = None  # makes NumPy defer `array + symbol` to `__radd__`
    __add__, __radd__ = _create_operator("Add"), _create_operator("Add", is_reflected=True)
    __sub__, __rsub__ = _create_operator("Sub"), _create_operator("Sub", is_reflected=True)
    __mul__, __rmul__ = _create_operator("Mul"), _create_operator("Mul", is_reflected=True)
    __truediv__, __matmul__ = _create_operator("Div"), _create_operator("MatMul")

    def __gt__(self, other: float) -> Symbol:
        return self.apply_op("Greater", float(other)).cast(np.float32)

    def apply_op(self, op_type: str, *operands: Any, **attributes: Any) -> Symbol:
        return self.graph.add_node(op_type, self, *operands, **attributes)

    def cast(self, dtype: type) -> Symbol:
        return self.apply_op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def gather_from(self, table: Array) -> Symbol:
        """Return `table[self]`."""
        return self.graph.add_node("Gather", table, self)

    def unsqueeze(self) -> Symbol:
        """Return `self[..., None]`."""
        return self.apply_op("Unsqueeze", [-1])

    def where(self, if_true: Any, if_false: Any) -> Symbol:
        return self.apply_op("Where", if_true, if_false)

    def sigmoid(self) -> Symbol:
        return self.apply_op("Sigmoid")

    def clip(self, low: float, high: float) -> Symbol:
        return self.apply_op("Clip", float(low), float(high))

    def detach(self) -> Symbol:
        return self

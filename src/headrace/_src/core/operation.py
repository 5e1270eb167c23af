"""One application of an op: as a tape keeps it, and as a graph's node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import errors, source
from headrace._src.base.resident import fetch
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core import hooks, placement
from headrace._src.core.registry import OpDef
from headrace._src.core.tensor import Opaque, session_for

Counts = tuple[int | None, ...] | None  # The length of each list input, or None if the op has none.
# These only keep or pass on their inputs, which may therefore stay on a device.
HOLDERS = frozenset(
    ("AssignVariableOp", "ReadVariableOp", "Identity", "IdentityN", "OptionalFromValue", "TensorListPushBack",
     "TensorListSetItem", "If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile", "XlaCallModule")
)  # fmt: skip


def group(flat: Sequence[Any], counts: Counts) -> Sequence[Any]:
    """Turns flat inputs into the body's arguments, where a list input is one argument."""
    if counts is None:
        return flat
    rest = iter(flat)
    return [next(rest) if count is None else [next(rest) for _ in range(count)] for count in counts]


def as_array(result: Any) -> Any:
    """NumPy returns scalars where we want arrays of rank 0."""
    if isinstance(result, bytes):
        return np.array(result, object)
    return np.asarray(result) if isinstance(result, np.generic) else result


def wanted_scalar(error: Exception) -> bool:
    """Whether NumPy raised this because a body took an input with axes for a number."""
    return isinstance(error, TypeError) and "converted to Python scalars" in str(error)


class Record:
    """An op that ran. Gradient functions receive one; inputs and outputs are flat sequences."""

    needs: Sequence[bool] = ()
    gradient: Callable[..., Any] | None = None  # Replaces the op's own, and takes raw gradients.
    stack: source.Stack | None = None
    name = ""

    def __init__(
        self, definition: OpDef, inputs: Sequence[Any], outputs: Sequence[Any], attrs: dict[str, Any],
        counts: Counts = None,
    ) -> None:  # fmt: skip
        self.definition = definition
        self.inputs = inputs
        self.outputs = outputs
        self.attrs = attrs
        self.counts = counts

    @property
    def type(self) -> str:
        return self.definition.name

    @property
    def arguments(self) -> Sequence[Any]:
        """The inputs, with each list input as one list."""
        return group(self.inputs, self.counts)

    @property
    def static_inputs(self) -> list[bool]:
        args, static = self.definition.inputs, self.definition.static
        counts = self.counts or [None] * len(args)
        return [arg.name in static for arg, n in zip(args, counts) for _ in range(1 if n is None else n)]

    def compute(self, arrays: Sequence[Any]) -> list[Any]:
        """Runs the body on flat inputs, and returns flat outputs."""
        if placement.routed and self.type not in HOLDERS:
            arrays = list(map(fetch, arrays))
        results = self.definition.body(*group(arrays, self.counts), **self.attrs)
        return [as_array(results)] if self.definition.single else [as_array(x) for x in results or ()]

    def get_attr(self, name: str) -> Any:
        """Returns an attr in TensorFlow's form, those that follow from the inputs included."""
        for attr in self.definition.attrs:
            if attr.name == name:
                value = self.attrs[name]
                forms: dict[str, Callable[[Any], Any]] = {
                    "str": str.encode, "Shape": TensorShape, "Strings": lambda xs: [x.encode() for x in xs],
                    "Shapes": lambda shapes: list(map(TensorShape, shapes)),
                }  # fmt: skip
                return forms.get(attr.kind, lambda v: list(v) if isinstance(v, tuple) else v)(value)
        for arg, given in zip(self.definition.inputs, self.arguments):
            if name == arg.count:
                return len(given)
            if name == arg.type and arg.count is None:
                return given.dtype
            if name == arg.type:
                return given[0].dtype if arg.count else [x.dtype for x in given]
        raise ValueError(f"The op {self.type} has no attr named {name!r}.")

    def explain(self, error: Exception, arrays: Sequence[Any]) -> Exception:
        """Returns the exception that users see for a failure of this op on `arrays`."""
        if isinstance(error, errors.OpError):
            if error.located:
                return error
        elif isinstance(error, MemoryError):
            error = errors.out_of_memory(error)
        elif isinstance(error, NotImplementedError):
            error = errors.UnimplementedError.of(str(error))
        elif isinstance(error, (ValueError, IndexError, OverflowError)):
            error = errors.InvalidArgumentError.of(str(error))
        elif wanted_scalar(error):
            error = errors.InvalidArgumentError.of("An input that must be a scalar is not.")
        else:
            return error
        assert isinstance(error, errors.OpError)
        shapes = ["handle" if isinstance(x, Opaque) else str(list(x.shape)) for x in arrays]
        error.message = f"{error.message} {self.describe(shapes)}"
        error.op, error.located = self if self.name else None, True
        return error

    def describe(self, shapes: Sequence[str]) -> str:
        """Names the op, its input shapes and the user's line, for the end of an error message."""
        node = f"node {self.name!r}, " if self.name else ""
        shown = ", ".join([*shapes[:8], "..."] if len(shapes) > 8 else shapes) or "none"
        place = source.describe(source.capture() if self.stack is None else self.stack)
        return f"[Op:{self.type}] ({node}input shapes: {shown})\nThe op was created at:\n{place}"


class Operation(Record):
    """A node of a Graph."""

    device = ""
    graph: Any
    _id: int  # Its place among the graph's ops, in the order they were made.
    stack: source.Stack
    inputs: list[Any]
    outputs: list[Any]
    control_inputs: Sequence[Operation] = ()

    @property
    def subgraphs(self) -> list[Any]:
        """The functions that the op calls: a loop's test and body, or branches."""
        values = [x for value in self.attrs.values() for x in (value if type(value) is tuple else [value])]
        return [value for value in values if hasattr(value, "operations")]

    @property
    def has_effects(self) -> bool:
        """Whether a function must run the op even if nothing uses its outputs."""
        if self.definition.stateful or not self.outputs:
            return True
        return self.definition.host and any(graph.has_effects for graph in self.subgraphs)

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        """Runs the op in `session`, or in the default one."""
        session_for(self, session).run(self, feed_dict)

    @property
    def node_def(self) -> Any:
        return hooks.node_def(self)

    @property
    def op_def(self) -> Any:
        return hooks.op_def(self.definition)

    def values(self) -> tuple[Any, ...]:
        return tuple(self.outputs)

    def __repr__(self) -> str:
        return f"<tf.Operation {self.name!r} type={self.type}>"

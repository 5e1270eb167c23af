"""Custom ops in Python. They join the registry like any other, but what their bodies and rules give is checked."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes, errors
from headrace._src.base.tensor_shape import as_shape, compatible
from headrace._src.core import dispatch, registry
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operation import Record, group
from headrace._src.core.registry import OpDef
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Opaque
from headrace._src.custom import signatures
from headrace._src.custom.primitives import Array
from headrace._src.formats.graphs import importer, raising
from headrace._src.ops.shapes import show


def _place(function: Any) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f'File "{code.co_filename}", line {code.co_firstlineno}' if code else repr(function)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


class Definition(OpDef):
    """An op whose body and shape rule are a user's."""

    def __init__(
        self, signature: str, body: Any, rule: Any, static: str, host: bool, stateful: bool, allowed: Any
    ) -> None:
        def run(*arguments: Any, **attrs: Any) -> Any:
            return self._run(arguments, attrs)

        run.__doc__ = body.__doc__
        super().__init__(signature, run, self._shapes, static, host, stateful, None, allowed)
        self.user_body, self._rule = body, rule
        self.attrs = signatures.read_attrs(body)

    def fault(self, part: str, function: Any, problem: str) -> TypeError:
        return TypeError(f"The {part} of the custom op {self.name} ({_place(function)}) {problem}.")

    def _shapes(self, *operands: Any, **attrs: Any) -> Any:
        try:
            found = self._rule(*operands, **attrs)
        except (TypeError, AttributeError) as error:
            hint = "It gets each input and attr, and a shape or a size may be None"
            raise self.fault("shape rule", self._rule, f"failed: {error}. {hint}") from error
        try:
            if isinstance(found, int):
                raise TypeError
            shapes = as_shape(found) if self.single else [as_shape(shape) for shape in found or ()]
        except (TypeError, ValueError):
            wanted = "a shape" if self.single else "a list with a shape for each output"
            raise self.fault("shape rule", self._rule, f"must return {wanted}, but returned {found!r}") from None
        fixed = not self.single and all(x.count is None for x in self.outputs)
        if fixed and len(shapes or ()) != len(self.outputs):
            raise self.fault(
                "shape rule", self._rule, f"must return {len(self.outputs)} shapes, but returned {found!r}"
            )
        return shapes

    def _run(self, arguments: Sequence[Any], attrs: dict[str, Any]) -> Any:
        counts = tuple(None if x.count is None else len(given) for x, given in zip(self.inputs, arguments))
        flat = [x for count, given in zip(counts, arguments) for x in ([given] if count is None else given)]
        if any(isinstance(x, Opaque) for x in flat):
            raise ValueError("A custom op takes tensors, not handles. Pass a variable's value.")
        operands = [Operand(x.shape, dtypes.as_dtype(x.dtype), x) for x in flat]
        record = Record(self, operands, (), attrs, counts)
        wanted = dispatch.output_dtypes(record), dispatch.output_shapes(record, operands)
        given = [_read_only(x) if self.host or fixed else Array(x) for x, fixed in zip(flat, record.static_inputs)]
        try:
            found = self.user_body(*group(given, counts), **attrs)
        except (TypeError, AttributeError) as error:
            hint = "" if self.host else ". NumPy and tf functions do not take a body's Arrays"
            plain = "primitives" in str(error) or "`" in str(error)
            raise self.fault("body", self.user_body, f"failed: {str(error).rstrip('.')}{hint * (not plain)}") from error
        results = [found] if self.single or isinstance(found, (Array, np.ndarray)) else list(found or ())
        if not len(results) == len(wanted[0]) == len(wanted[1]):
            problem = f"returned {len(results)} values, for {len(wanted[0])} outputs and {len(wanted[1])} shapes"
            raise self.fault("body", self.user_body, problem)
        results = list(map(self._result, results, *wanted))
        return results[0] if self.single else results

    def _result(self, found: Any, dtype: dtypes.DType, shape: Any) -> Any:
        if not isinstance(found, (Array, np.ndarray, np.generic, bytes)):
            raise self.fault("body", self.user_body, f"must return arrays, but returned {type(found).__name__}")
        value: Any = found._value if isinstance(found, Array) else found
        if dtype is dtypes.string or not isinstance(found, Array):  # A copy, since the body may keep its array.
            value = np.array(value, object if np.asarray(value).dtype.kind == "S" else None)
        if value.dtype != dtype.numpy:
            raise self.fault(
                "body", self.user_body, f"returned {value.dtype.name}, but its signature says {dtype.name}"
            )
        if not compatible(shape, value.shape):
            problem = f"returned shape {show(value.shape)}, but its shape rule says {show(shape)}"
            raise self.fault("body", self.user_body, problem)
        return value


class Op:
    """A custom op. Call it with its inputs, its attrs and an optional `name`, eagerly or in a graph."""

    def __init__(self, definition: Definition) -> None:
        self._definition, body = definition, definition.user_body
        self.__name__, self.__doc__ = getattr(body, "__name__", definition.name), body.__doc__
        self.__signature__ = inspect.signature(definition.entry)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._definition.entry(*args, **kwargs)

    def gradient(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates `function(op, *output_gradients)`, which uses tf ops and gives a gradient or None for each input.

        `op` has `inputs`, `outputs` and `get_attr`. Lists of inputs and outputs are flattened.
        """
        definition = self._definition

        def checked(op: Record, *arriving: Any) -> Sequence[Any]:
            found = function(op, *arriving)
            results = found if isinstance(found, (list, tuple)) else [found]
            if len(results) != len(op.inputs):
                raise definition.fault("gradient", function, f"gave {len(results)} values for {len(op.inputs)} inputs")
            for place, (x, dx) in enumerate(zip(op.inputs, results)):
                if dx is not None and not hasattr(type(dx), "__tf_tensor__") and type(dx) is not IndexedSlices:
                    raise definition.fault("gradient", function, f"must give tensors, but gave {type(dx).__name__}")
                shape = None if dx is None or type(dx) is IndexedSlices else as_shape(dx.shape)
                if dx is not None and (dx.dtype != x.dtype or not compatible(shape, x._dims)):
                    problem = f"gave {dx.dtype.name} {show(shape)} for input {place}, of {x.dtype.name} {show(x._dims)}"
                    raise definition.fault("gradient", function, problem)
            return results

        definition.raw_gradients = False
        definition.gradient(checked)
        return function

    def __repr__(self) -> str:
        return f"<custom op {self._definition.signature}>"


def _same_source(old: OpDef, body: Any) -> bool:
    """A module may be loaded again, and a notebook's cell run again."""
    if not isinstance(old, Definition):
        return False
    names = {(getattr(x, "__module__", None), getattr(x, "__qualname__", None)) for x in (old.user_body, body)}
    paths = {os.path.realpath(inspect.getfile(inspect.unwrap(x))) for x in (old.user_body, body)}
    return len(names) == 1 or len(paths) == 1 and old.user_body.__qualname__ == body.__qualname__


def _register(definition: Definition) -> None:
    name = definition.name
    old = registry.find(name)
    if name in importer.HANDLERS or name in raising._PRIMITIVES or old and not _same_source(old, definition.user_body):
        where = f" by {_place(old.user_body)}" if isinstance(old, Definition) else ""
        raise ValueError(f"an op of that name is already defined{where}")
    registry.OPS[name] = definition
    for holder in filter(None, (registry.raw, sys.modules.get("headrace.raw_ops"))):
        vars(holder).pop(name, None)


def op(
    signature: str, *, shape: Callable[..., Any], static: str | Sequence[str] = (), host: bool = False,
    stateful: bool = False, gradient: bool = True, **allowed: Any,
) -> Callable[[Callable[..., Any]], Op]:  # fmt: skip
    """Defines an op from the decorated body, as in `@op("Cube(x: T) -> y: T", shape=shapes.same, T=[tf.float32])`.

    The body takes the inputs, and the attrs as annotated keyword-only parameters. It computes with
    `headrace.tools.primitives`, so that it compiles and fuses with the ops around it.

    shape: the shape rule. It is called like the body, on inputs that have `shape`, `rank`, `dtype` and `value`, any
        but `dtype` of which may be or hold None. It returns a shape, or a list of them, or raises ValueError.
    static: the inputs whose values decide shapes. They reach the body as NumPy arrays.
    host: the body is any Python, on NumPy arrays, and is never compiled.
    stateful: a host op has effects or varying results, so it is never folded, merged or dropped.
    gradient: False if no gradient flows through the op. Otherwise give one with the result's `gradient` decorator.
    allowed: the dtypes that each type attr may take; any, if it is not named.
    """
    text = signatures.tidy(signature)

    def define(body: Callable[..., Any]) -> Op:
        try:
            if not inspect.isfunction(body) or not callable(shape):
                raise TypeError("its body and its `shape` must be functions")
            if stateful and not host:
                raise ValueError("only a host op can be stateful, since a compiled body runs just once")
            fixed = (static if isinstance(static, str) else " ".join(static)).replace(",", " ")
            types = {name: signatures.allowed_types(given) for name, given in allowed.items()}
            definition = Definition(text, body, shape, fixed, host, stateful, types)
            signatures.check(definition, body)
            if not gradient:
                definition.raw_gradient(lambda op, *gradients: ())
            made = Op(definition)
            _register(definition)
        except (TypeError, ValueError, errors.OpError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            name = text.partition("(")[0]
            raise kind(f"Cannot define the op {name} ({_place(body)}): {str(error).rstrip('.')}.") from None
        return made

    return define

"""Applies an op: converts its inputs, then runs it now or adds it to the current graph.

`apply` is the whole story. `entry` wraps it in a generated function with the op's own signature
and a short path for a call like one seen before: the same dtypes, shapes, static values and attrs.
"""

from __future__ import annotations

import collections
import functools
import keyword
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import errors, source
from headrace._src.base.config import settings
from headrace._src.base.dtypes import DType
from headrace._src.base.resident import Resident
from headrace._src.base.tensor_shape import TensorShape, compatible
from headrace._src.core import hooks, placement, static, watching
from headrace._src.core.conversion import convert_to_tensor, operand
from headrace._src.core.graph import building, localize, other_home
from headrace._src.core.operation import Counts, Operation, Record, as_array, group
from headrace._src.core.registry import REQUIRED, Arg, OpDef
from headrace._src.core.state import state
from headrace._src.core.static import Operand
from headrace._src.core.tensor import EagerTensor, Handle, SymbolicTensor

_MAX_PLANS = 512  # For each op, so that a stream of new shapes does not grow memory.
# TensorFlow converts these ops' operands one by one, so a Python value of the wrong kind fails in the op itself.
_LENIENT = ("AddV2", "MatMul", "BatchMatMulV2")


def apply(
    definition: OpDef,
    inputs: Sequence[Any],
    counts: Counts,
    attrs: dict[str, Any],
    name: str | None = None,
    gradient: Callable[..., Any] | None = None,
) -> Record:
    """Applies an op to flat tensors and attrs in normal form. `gradient` replaces the op's own."""
    if (here := state.graph) is not None and not here.building_function and (home := other_home(inputs)):
        inputs = [EagerTensor(x._known, x.dtype) if getattr(x, "graph", None) is here else x for x in inputs]
        with building(home):
            return apply(definition, inputs, counts, attrs, name, gradient)
    inputs = [localize(tensor) for tensor in inputs]
    if definition.state is not None and "_state" not in attrs:
        attrs = {**attrs, "_state": definition.state(**attrs)}
    if state.graph is None:
        record = Record(definition, inputs, (), attrs, counts)
        if watching.watchers:
            watching.execute(record, _execute)
        else:
            _execute(record)
    else:
        record = Operation(definition, inputs, [], attrs, counts)
        _add_to_graph(record, name)
    if gradient is not None:
        record.gradient = gradient
    for tape in state.tapes:
        tape.record(record)
    return record


def output_dtypes(record: Record) -> list[DType]:
    """Checks the types of the inputs and attrs, and returns those of the outputs."""
    definition = record.definition
    bound = dict(record.attrs)
    for arg, given in zip(definition.inputs, record.arguments):
        tensors = [given] if arg.count is None else given
        if arg.count == "":
            bound[arg.type] = tuple(tensor.dtype for tensor in tensors)
            continue
        if arg.count:
            bound[arg.count] = len(tensors)
        for tensor in tensors:
            wanted = arg.fixed or bound.setdefault(arg.type, tensor.dtype)
            if tensor.dtype is not wanted:
                raise TypeError(f"Input {arg.name!r} has type {tensor.dtype.name}, but must be {wanted.name}.")
    for attr, allowed in definition.allowed.items():
        for dtype in bound[attr] if type(bound.get(attr)) is tuple else [bound.get(attr)]:
            if dtype is not None and dtype not in allowed:
                names = ", ".join(each.name for each in allowed)
                raise TypeError(f"Attr {attr!r} is {dtype.name}, which is not one of the allowed types: {names}.")
    found: list[DType] = []
    for arg in definition.outputs:
        if not arg.fixed and arg.type not in bound:
            raise TypeError("The list of inputs must not be empty.")
        kind: Any = arg.fixed or bound[arg.type]
        found += kind if arg.count == "" else [kind] * (bound[arg.count] if arg.count else 1)
    return found


def output_shapes(record: Record, operands: Sequence[Operand]) -> list[Any]:
    """Runs the shape rule, which raises ValueError for inputs that the op cannot take."""
    shapes = record.definition.shape(*group(operands, record.counts), **record.attrs)
    return [shapes] if record.definition.single else list(shapes or ())


def _add_to_graph(op: Operation, name: str | None) -> None:
    op.stack = source.capture() if state.stack is None else state.stack
    try:
        kinds = output_dtypes(op)
        shapes = output_shapes(op, [Operand.of(tensor) for tensor in op.inputs])
    except (TypeError, ValueError) as error:
        shown = [str(TensorShape(x._dims)) if x._dims is None else str(list(x._dims)) for x in op.inputs]
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{error} {op.describe(shown)}").with_traceback(error.__traceback__) from None
    state.graph.add(op, name)
    pairs = zip(kinds, shapes, strict=True)
    op.outputs = [SymbolicTensor(op, index, dtype, shape) for index, (dtype, shape) in enumerate(pairs)]
    static.fold(op)


def _execute(record: Record) -> None:
    definition = record.definition
    arrays = [tensor._array for tensor in record.inputs]
    shapes = None
    try:
        try:
            kinds = output_dtypes(record)
        except TypeError as error:
            raise errors.InvalidArgumentError.of(str(error)) from None
        if all(type(array) in (np.ndarray, Resident) for array in arrays):  # Bodies check handles themselves.
            shapes = output_shapes(record, [Operand.of(tensor) for tensor in record.inputs])
        if definition.host:  # It may call back into Python, and a context cannot be entered twice.
            with np.errstate(all="ignore"):
                results = record.compute(arrays)
        elif placement.routed:
            results = hooks.run_placed(record, arrays, kinds, shapes)
        elif "dbg" in settings.configurations:
            results = hooks.compute_eagerly(record, arrays)
        else:
            results = state.quietly(record.compute, arrays)
    except Exception as error:
        raise record.explain(error, arrays) from error.__cause__
    for result, dtype, shape in zip(results, kinds, shapes or [None] * len(kinds), strict=True):
        if result.dtype != dtype.numpy or not (isinstance(shape, Handle) or compatible(shape, result.shape)):
            found = f"{result.dtype} {result.shape}, not {dtype.name} {shape}"
            raise record.explain(errors.InternalError.of(f"The op's body gave {found}."), arrays)
    record.outputs = list(map(EagerTensor, results, kinds))


def _convert_inputs(definition: OpDef, given: Sequence[Any]) -> tuple[list[Any], Counts]:
    """Python values take the type of any tensor that shares their type attr."""
    lists = [[value] if arg.count is None else list(value) for arg, value in zip(definition.inputs, given)]
    siblings: dict[str, list[Any]] = {}
    for arg, values in zip(definition.inputs, lists):
        siblings.setdefault(arg.type, []).extend(values)
    for kind, values in siblings.items():
        siblings[kind] = [value for value in values if hasattr(type(value), "__tf_tensor__")][:1]
    flat = []
    for arg, values in zip(definition.inputs, lists):
        for value in values:
            if arg.count == "":
                flat.append(convert_to_tensor(value))
            else:
                flat.append(operand(value, None if arg.fixed else siblings[arg.type], _allowed(definition, arg)))
                siblings[arg.type] = siblings[arg.type] or flat[-1:]
    counts = tuple(None if arg.count is None else len(values) for arg, values in zip(definition.inputs, lists))
    return flat, counts if definition.has_lists else None


def _allowed(definition: OpDef, arg: Arg) -> Sequence[DType] | None:
    return (arg.fixed,) if arg.fixed else definition.allowed.get(arg.type)


def _identifier(definition: OpDef) -> str:
    return definition.name.replace(">", "_")  # A custom op's name may start with `Project>`.


@functools.cache
def _result_type(definition: OpDef) -> Any:
    return collections.namedtuple(_identifier(definition), [arg.name for arg in definition.outputs], rename=True)


def _results(record: Record) -> Any:
    """One tensor, one list, a named tuple of those, or for no outputs the Operation if there is one."""
    outputs = record.definition.outputs
    if not outputs:
        return record if isinstance(record, Operation) else None
    if len(outputs) == 1:
        return record.outputs[0] if record.definition.single else list(record.outputs)
    sizes = [record.get_attr(arg.count or arg.type) if arg.count is not None else None for arg in outputs]
    counts = tuple(len(size) if isinstance(size, list) else size for size in sizes)
    return _result_type(record.definition)(*group(record.outputs, counts))


def _call(definition: OpDef, given: Sequence[Any], values: Sequence[Any], name: str | None, key: Any) -> Any:
    """The long path. With a `key`, it leaves a plan for the short one."""
    try:
        attrs = {attr.name: attr.normalize(value) for attr, value in zip(definition.attrs, values)}
    except (TypeError, ValueError) as error:
        raise type(error)(f"Bad attr for {definition.name}: {error}") from None
    typed = [attrs.get(arg.type) if arg.count != "" else None for arg in definition.inputs]
    given = [
        convert_to_tensor(value, dtype_hint=dtype) if dtype and arg.count is None else value
        for arg, value, dtype in zip(definition.inputs, given, typed)
    ]
    record = apply(definition, *_convert_inputs(definition, given), attrs, name)
    if "dbg" in settings.configurations and hooks.is_chosen(record):  # Its kernel depends on the caller's line.
        key = None
    if key is not None and all(x.dtype.is_numpy_compatible for x in (*record.inputs, *record.outputs)):
        if len(definition.plans) >= _MAX_PLANS:
            definition.plans.clear()
        if watching.watchers:
            watching.keep_plan(_Plan(record), record, key)
        else:
            definition.plans[key] = _Plan(record)
    return _results(record)


class _Plan:
    """A call that passed every check. `run` maps the non-static arrays to the result."""

    __slots__ = ("attrs", "counts", "dtype", "dtypes", "run", "statics")

    def __init__(self, record: Record) -> None:
        self.attrs, self.counts = record.attrs, record.counts
        self.dtypes = [tensor.dtype for tensor in record.outputs]
        self.dtype = self.dtypes[0] if self.dtypes else None
        is_static = record.static_inputs
        self.statics = [x if flag else None for x, flag in zip(record.inputs, is_static)]
        body = record.definition.body
        run: Callable[..., Any] = functools.partial(body, **record.attrs) if record.attrs else body
        if record.counts is not None or any(is_static):
            fixed, general, counts = self.statics, run, record.counts

            def run(*arrays: Any) -> Any:
                rest = iter(arrays)
                return general(*group([next(rest) if x is None else np.asarray(x._array) for x in fixed], counts))

        self.run = run
        hooks.accelerate(self, record)

    def record(self, definition: OpDef, inputs: Sequence[Any], outputs: Sequence[Any]) -> Record:
        if len(inputs) < len(self.statics):
            rest = iter(inputs)
            inputs = [next(rest) if x is None else x for x in self.statics]
        return Record(definition, inputs, outputs, self.attrs, self.counts)


def _freeze(value: Any) -> Any:
    """A hashable stand-in for a static input or a list attr. Raises TypeError if it has no value yet."""
    kind = type(value)
    if kind is int or value is None or kind is str or kind is DType:
        return value
    if kind is tuple or kind is list:
        return tuple(map(_freeze, value))
    if kind is EagerTensor or kind is np.ndarray or isinstance(value, np.generic):
        array = value._array if kind is EagerTensor else value
        if array.dtype.kind not in "iub":  # A tape may want the tensor itself, not an equal one.
            raise TypeError(value)
        return array.dtype.char, array.shape, array.tobytes()
    if kind is float or kind is bool:
        return repr(value), kind
    if kind is TensorShape or kind is range:
        return kind, value
    raise TypeError(value)


# The template's own names begin with an underscore, so that no input or attr can hide one.
_ENTRY = """\
def {op}({parameters}):
    _key = None
{convert}
    if {plannable} and _state.graph is None:
        try:
            _key = ({keys})
            _plan = _plans.get(_key)
        except (AttributeError, TypeError):
            _key = _plan = None
        if _plan is not None:
            try:
                _result = _state.quietly(_plan.run, {arrays})
            except Exception as _error:
                _record = _plan.record(_definition, [{dynamic}], ())
                raise _record.explain(_error, [_x._array for _x in _record.inputs]) from None
            if not {single}:
                _outputs = _list(_map(_Eager, _map(_as_array, _result), _plan.dtypes))
                _record = _plan.record(_definition, [{dynamic}], _outputs)
                for _tape in _state.tapes:
                    _tape.record(_record)
                return _results(_record)
            _output = _new(_Eager)
            _output._array = _result if _type(_result) is _ndarray else _as_array(_result)
            _output.dtype = _plan.dtype
            if _state.tapes:
                _record = _plan.record(_definition, [{dynamic}], (_output,))
                for _tape in _state.tapes:
                    _tape.record(_record)
            return _output
    return _call(_definition, [{inputs}], [{attrs}], name, _key)
"""
_SCOPE = {
    "state": state, "Eager": EagerTensor, "new": object.__new__, "ndarray": np.ndarray, "operand": operand,
    "as_array": as_array, "call": _call, "freeze": _freeze, "results": _results, "type": type, "map": map,
    "list": list,
}  # fmt: skip


def entry(definition: OpDef) -> Callable[..., Any]:
    """Generates `op(*inputs, *attrs, name=None)`. Inputs and attrs may be given by keyword."""
    args, attrs = definition.inputs, definition.attrs
    names = [arg.name for arg in args] + [attr.name for attr in attrs]
    local = {name: name + "_" * (keyword.iskeyword(name) or name == "name") for name in names}
    scope = {f"_{name}": value for name, value in _SCOPE.items()}
    scope.update(_definition=definition, _plans=definition.plans)
    plannable = bool(args and definition.outputs) and not (definition.host or definition.stateful)
    convert, key, arrays, dynamic = [], [], [], []
    for arg in args if plannable else ():
        x = local[arg.name]
        if arg.name in definition.static:
            key.append(f"_freeze({x})")
        elif arg.count is not None:
            convert.append(f"    {x} = _list({x})")
            key.append(f"*[(_x.dtype.as_datatype_enum, _x._array.shape) for _x in {x}], None")
            arrays.append(f"*[_x._array for _x in {x}]")
            dynamic.append(f"*{x}")
        else:
            others = [o.name for o in args if o.type == arg.type and o is not arg and not arg.fixed]
            scope[f"_allowed_{x}"] = _allowed(definition, arg)
            sibling = local[others[0]] if len(others) == 1 else f"[{', '.join(map(local.__getitem__, others))}]"
            if arg.type not in local:
                converted = f"_operand({x}, {sibling}, _allowed_{x}, {definition.name not in _LENIENT})"
                convert.append(f"    if _type({x}) is not _Eager: {x} = {converted}")
            key.append(f"{x}.dtype.as_datatype_enum, {x}._array.shape")
            arrays.append(f"{x}._array")
            dynamic.append(x)
    simple = ("bool", "int", "float", "str", "DType")
    key += [local[attr.name] if attr.kind in simple else f"_freeze({local[attr.name]})" for attr in attrs]
    parameters = [local[arg.name] for arg in args]
    for attr in attrs:
        scope[f"_default_{attr.name}"] = attr.default
        parameters.append(local[attr.name] + ("" if attr.default is REQUIRED else f"=_default_{attr.name}"))
    text = _ENTRY.format(
        op=_identifier(definition), parameters=", ".join([*parameters, "name=None"]), convert="\n".join(convert),
        plannable=plannable, single=definition.single, keys=", ".join(key) + "," if key else "",
        arrays=", ".join(arrays), dynamic=", ".join(dynamic),
        inputs=", ".join(local[arg.name] for arg in args), attrs=", ".join(local[attr.name] for attr in attrs),
    )  # fmt: skip
    exec(compile(text, f"{__file__}:{definition.name}", "exec"), scope)
    function: Any = scope[_identifier(definition)]
    function.__doc__ = definition.body.__doc__
    return function

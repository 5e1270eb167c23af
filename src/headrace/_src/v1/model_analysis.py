"""`tf.compat.v1.profiler`: counts a graph's floating-point operations and parameters, without running it."""

from __future__ import annotations

import collections
import copy
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from headrace._src.base import files
from headrace._src.base.tensor_shape import is_known
from headrace._src.protos import profile as messages
from headrace._src.v1.graphs import get_default_graph

_TRAINABLE = "_trainable_variables"
_DEFAULTS: dict[str, Any] = {
    "max_depth": 100, "min_bytes": 0, "min_micros": 0, "min_params": 0, "min_float_ops": 0, "min_occurrence": 0,
    "order_by": "name", "account_type_regexes": [".*"], "start_name_regexes": [".*"], "trim_name_regexes": [],
    "show_name_regexes": [".*"], "hide_name_regexes": [], "account_displayed_op_only": False, "select": ["micros"],
    "step": -1, "output": "stdout",
}  # fmt: skip
_UNSUPPORTED = ("min_bytes", "min_micros", "min_occurrence", "start_name_regexes", "trim_name_regexes")


def _dims(tensor: Any) -> tuple[int, ...]:
    if not is_known(tensor._dims):
        raise LookupError(tensor.name)
    return tensor._dims


def _size(tensor: Any) -> int:
    return math.prod(_dims(tensor))


def _product(op: Any) -> int:
    turned = op.attrs.get("transpose_a") or op.attrs.get("adj_x")
    return 2 * _size(op.outputs[0]) * _dims(op.inputs[0])[-2 if turned else -1]


def _backprop(op: Any, image: Any, kernel: Any) -> int:
    return 2 * _size(image) * _size(kernel) // (_dims(image)[-1] * math.prod(op.attrs["strides"]))


# TensorFlow's conventions, so that the totals are those that papers report. Other ops count for nothing.
_RULES: dict[str, Callable[[Any], int]] = {
    """Add AddV2 Sub Mul RealDiv Maximum Minimum Pow Neg Log Reciprocal Square Equal NotEqual Less LessEqual Greater
    GreaterEqual BiasAdd""": lambda op: _size(op.outputs[0]),
    "Rsqrt SquaredDifference": lambda op: 2 * _size(op.outputs[0]),
    "RsqrtGrad": lambda op: 4 * _size(op.outputs[0]),
    "Softmax": lambda op: 5 * _size(op.outputs[0]),
    "L2Loss": lambda op: 3 * _size(op.inputs[0]) - 1,
    "AddN": lambda op: (len(op.inputs) - 1) * _size(op.outputs[0]),
    "Mean": lambda op: _size(op.inputs[0]),
    "Sum ArgMax ArgMin BiasAddGrad": lambda op: _size(op.inputs[0]) - _size(op.outputs[0]),
    "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3": _product,
    "Conv2D Conv3D": lambda op: 2 * _size(op.outputs[0]) * math.prod(_dims(op.inputs[1])[:-1]),
    "DepthwiseConv2dNative Dilation2D": lambda op: 2 * _size(op.outputs[0]) * math.prod(_dims(op.inputs[1])[:2]),
    "Conv2DBackpropInput": lambda op: _backprop(op, op.outputs[0], op.inputs[1]),
    "Conv2DBackpropFilter": lambda op: _backprop(op, op.inputs[0], op.outputs[0]),
    "AvgPool MaxPool": lambda op: _size(op.outputs[0]) * math.prod(op.attrs["ksize"]),
    "AvgPoolGrad": lambda op: 2 * _size(op.inputs[1]) * math.prod(op.attrs["ksize"]),
    "MaxPoolGrad": lambda op: _size(op.inputs[1]) * (math.prod(op.attrs["ksize"]) + 1),
}
_FLOPS = {kind: rule for kinds, rule in _RULES.items() for kind in kinds.split()}


class _Node(NamedTuple):
    name: str
    types: tuple[str, ...]
    float_ops: int = 0
    parameters: int = 0


def _nodes(graph: Any) -> tuple[list[_Node], int]:
    """Also how many ops went uncounted for want of a shape."""
    nodes, unknown = [], 0
    for op in graph.get_operations():
        try:
            nodes += [_Node(op.name, (op.type,), _FLOPS[op.type](op))] if op.type in _FLOPS else []
        except LookupError:
            unknown += 1
    trainable = set(map(id, graph.get_collection("trainable_variables")))
    for variable in graph.get_collection("variables"):
        types = "VarHandleOp", *[_TRAINABLE] * (id(variable) in trainable)
        nodes.append(_Node(variable.name.partition(":")[0], types, 0, variable.shape.num_elements() or 0))
    return nodes, unknown


def _matches(patterns: Sequence[str], *texts: str) -> bool:
    return any(re.fullmatch(pattern, text) for pattern in patterns for text in texts)


def _total(message: Any, nodes: Sequence[_Node]) -> Any:
    message.total_float_ops = sum(node.float_ops for node in nodes)
    message.total_parameters = sum(node.parameters for node in nodes)
    return message


def _groups(nodes: Sequence[_Node], key: Callable[[_Node], str], options: dict[str, Any]) -> list[tuple[str, Any]]:
    groups = collections.defaultdict(list)
    for node in nodes:
        groups[key(node)].append(node)
    field = {"float_ops": "float_ops", "params": "parameters"}.get(options["order_by"], "")
    return sorted(groups.items(), key=lambda group: (-sum(getattr(node, field, 0) for node in group[1]), group[0]))


def _add_scopes(parent: Any, nodes: Sequence[_Node], depth: int, options: dict[str, Any]) -> None:
    for name, inside in _groups(nodes, lambda node: "/".join(node.name.split("/")[:depth]), options):
        child = _total(parent.children.add(name=name), inside)
        for node in (node for node in inside if node.name == name):
            child.float_ops, child.parameters = node.float_ops, node.parameters
        if depth < options["max_depth"]:
            _add_scopes(child, [node for node in inside if node.name != name], depth + 1, options)


def _lines(node: Any, options: dict[str, Any], indent: str = "") -> list[str]:
    prefix = "" if indent and hasattr(node, "graph_nodes") else "total_"
    counts = [("float_ops", "float_ops", "flops"), ("params", "parameters", "params")]
    shown = [f"{getattr(node, prefix + field):,} {unit}" for key, field, unit in counts if key in options["select"]]
    deeper = indent + "  " if prefix else indent
    return [
        f"{indent}{node.name} ({', '.join(shown)})",
        *(x for y in node.children for x in _lines(y, options, deeper)),
    ]


def profile(
    graph: Any = None, run_meta: Any = None, op_log: Any = None, cmd: str = "scope", options: Any = 0
) -> Any:  # fmt: skip
    """Returns the counts by name scope or, with `cmd="op"`, by type, each type holding the next as its child.

    By default it counts trainable parameters. An op whose shapes are not all known counts for nothing.
    """
    options = {**_DEFAULTS, **(options or ProfileOptionBuilder.trainable_variables_parameter())}
    lacking = [name for name in _UNSUPPORTED if options[name] != _DEFAULTS[name]] + ["op_log"] * (op_log is not None)
    lacking += [f"cmd={cmd!r}"] * (cmd not in ("scope", "op"))
    lacking += [f"select={options['select']}"] * (not {"float_ops", "params"} & set(options["select"]))
    lacking += [f"output={options['output']!r}"] * (not options["output"].startswith(("stdout", "none", "file:")))
    if lacking:
        raise NotImplementedError(
            f"headrace's tf.compat.v1.profiler counts only operations and parameters, and does not have "
            f"{', '.join(lacking)}. For time and memory, use `headrace profile` or tf.profiler.experimental."
        )
    nodes, unknown = _nodes(graph or get_default_graph())
    nodes = [node for node in nodes if _matches(options["account_type_regexes"], *node.types)]
    title = (lambda node: node.types[0]) if cmd == "op" else (lambda node: node.name)
    shown = [x for x in nodes if x.float_ops >= options["min_float_ops"] and x.parameters >= options["min_params"]]
    shown = [x for x in shown if _matches(options["show_name_regexes"], title(x))]
    shown = [x for x in shown if not _matches(options["hide_name_regexes"], title(x))]
    kind = messages.MultiGraphNodeProto if cmd == "op" else messages.GraphNodeProto
    root = last = _total(kind(name="_TFProfRoot"), shown if options["account_displayed_op_only"] else nodes)
    if cmd == "scope":
        _add_scopes(root, shown, 1, options)
    types = _groups(shown, title, options) if cmd == "op" else []
    for at, (name, same) in enumerate(types[: options["max_depth"]]):
        last = _total(last.children.add(name=name), [node for _, rest in types[at:] for node in rest])
        last.float_ops, last.parameters = sum(x.float_ops for x in same), sum(x.parameters for x in same)
        for node in same:
            _total(last.graph_nodes.add(name=node.name, float_ops=node.float_ops, parameters=node.parameters), [node])
    missed = [f"{unknown} ops were not counted, as their shapes are not known."] * bool(
        unknown and "float_ops" in options["select"]
    )
    text = "\n".join(_lines(root, options) + missed)
    if options["output"] == "stdout":
        print(text)
    elif options["output"].startswith("file:"):
        with files.open_binary(options["output"].removeprefix("file:outfile="), "wb") as file:
            file.write(f"{text}\n".encode())
    return root


class ProfileOptionBuilder:
    """Makes the options for `profile`."""

    def __init__(self, options: dict[str, Any] | None = None) -> None:
        self._options = copy.deepcopy(_DEFAULTS if options is None else options)

    @staticmethod
    def float_operation() -> dict[str, Any]:
        """Options that count floating-point operations."""
        return ProfileOptionBuilder._counting("float_ops", min_float_ops=1, order_by="float_ops")

    @staticmethod
    def trainable_variables_parameter() -> dict[str, Any]:
        """Options that count the elements of trainable variables."""
        return ProfileOptionBuilder._counting("params", account_type_regexes=[_TRAINABLE])

    @staticmethod
    def _counting(what: str, **options: Any) -> dict[str, Any]:
        builder = ProfileOptionBuilder().with_max_depth(10000).account_displayed_op_only(True).select([what])
        return builder._with(**options).build()

    def _with(self, **options: Any) -> Self:
        self._options.update(options)
        return self

    def build(self) -> dict[str, Any]:
        return copy.deepcopy(self._options)

    def select(self, attributes: Sequence[str]) -> Self:
        return self._with(select=list(attributes))

    def order_by(self, attribute: str) -> Self:
        return self._with(order_by=attribute)

    def account_displayed_op_only(self, is_true: bool) -> Self:
        return self._with(account_displayed_op_only=is_true)

    def with_accounted_types(self, account_type_regexes: Sequence[str]) -> Self:
        return self._with(account_type_regexes=list(account_type_regexes))

    def with_max_depth(self, max_depth: int) -> Self:
        return self._with(max_depth=max_depth)

    def with_min_float_operations(self, min_float_ops: int) -> Self:
        return self._with(min_float_ops=min_float_ops)

    def with_min_parameters(self, min_params: int) -> Self:
        return self._with(min_params=min_params)

    def with_node_names(
        self, start_name_regexes: Any = None, show_name_regexes: Any = None, hide_name_regexes: Any = None,
        trim_name_regexes: Any = None,
    ) -> Self:  # fmt: skip
        given = {
            "start": start_name_regexes,
            "show": show_name_regexes,
            "hide": hide_name_regexes,
            "trim": trim_name_regexes,
        }
        return self._with(**{f"{use}_name_regexes": list(x) for use, x in given.items() if x is not None})

    def with_empty_output(self) -> Self:
        return self._with(output="none")

    def with_stdout_output(self) -> Self:
        return self._with(output="stdout")

    def with_file_output(self, outfile: str) -> Self:
        return self._with(output=f"file:outfile={outfile}")

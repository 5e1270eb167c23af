"""tf.print, and the functions that order effects."""

from __future__ import annotations

import logging
import pprint
import sys
from collections.abc import Sequence
from typing import Any

from headrace._src.api.ragged.tensor import as_tensor_or_ragged
from headrace._src.api.strings.text import format_
from headrace._src.base import nest
from headrace._src.core.indexed_slices import IndexedSlices
from headrace._src.core.operation import Operation
from headrace._src.core.registry import raw
from headrace._src.core.state import state
from headrace._src.tracing.branches import normal

_SLOT = "\x00tensor\x00"


class _Text:
    """Is shown as its text, even inside a container."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


def _stream_name(stream: Any) -> str:
    if stream is sys.stdout or stream is sys.stderr:
        return "stdout" if stream is sys.stdout else "stderr"
    if isinstance(stream, str) and stream.startswith("file://"):
        return stream
    level = getattr(stream, "__name__", None)
    if callable(stream) and level in ("info", "warning", "warn", "error"):
        return f"log({'warning' if level == 'warn' else level})"
    if stream in (logging.INFO, logging.WARNING, logging.ERROR):
        return f"log({logging.getLevelName(stream).lower()})"
    raise ValueError(
        f"Unsupported output stream {stream!r}. Use sys.stdout, sys.stderr, a logging function or 'file://<path>'."
    )


def _template(value: Any) -> tuple[str, list[Any]]:
    """The text of one input with a slot for each tensor, and those tensors."""
    tensors: list[Any] = []

    def slot(tensor: Any) -> str:
        tensors.append(as_tensor_or_ragged(tensor))
        return f"\x00{len(tensors) - 1}\x00"  # Numbered, since a mapping may be shown in another order.

    def stand_in(leaf: Any) -> Any:
        kind = type(leaf).__name__
        if kind == "SparseTensor":
            parts = slot(leaf.indices), slot(leaf.values), slot(leaf.dense_shape)
            return _Text("'SparseTensor(indices={}, values={}, shape={})'".format(*parts))
        if kind == "RaggedTensor" or hasattr(type(leaf), "__tf_tensor__") and type(leaf) is not IndexedSlices:
            return _Text(slot(leaf))
        return leaf

    if isinstance(value, str):
        return value, []
    shown = nest.map_structure(stand_in, value)
    pieces = pprint.pformat(shown).split("\x00")
    return _SLOT.join(pieces[::2]), [tensors[int(place)] for place in pieces[1::2]]


def print_values(*inputs: Any, **kwargs: Any) -> Any:
    """Prints tensors and nests of them when the op runs. Takes `output_stream`, `summarize`, `sep` and `end`."""
    options = {"output_stream": sys.stderr, "summarize": 3, "sep": " ", "end": "\n", "name": None}
    if unknown := set(kwargs) - set(options):
        raise ValueError(f"Unrecognized keyword arguments for tf.print: {sorted(unknown)}")
    stream, summarize, sep, end, name = {**options, **kwargs}.values()
    summarize = 3 if summarize is None else summarize
    parts = [_template(value) for value in inputs]
    tensors = [tensor for _, each in parts for tensor in each]
    template = str(sep).join(template for template, _ in parts)
    if template == _SLOT and tensors[0].dtype == "string" and tensors[0].ndim == 0:
        text = tensors[0]  # A string that is printed alone has no quotes.
    else:
        text = format_(template, tensors, _SLOT, summarize)  # type: ignore[arg-type]
    return raw.PrintV2(text, _stream_name(stream), end, name=name)


def timestamp(name: str | None = None) -> Any:
    """The seconds since 1970 at the moment when the op runs."""
    return raw.Timestamp(name)


def no_op(name: str | None = None) -> Any:
    """Does nothing. In a graph, returns an op that can stand for its control inputs."""
    return raw.NoOp(name=name)


def group(*inputs: Any, **kwargs: Any) -> Any:
    """In a graph, returns an op that runs only after all of `inputs`."""
    if unknown := set(kwargs) - {"name"}:
        raise ValueError(f"Unknown keyword arguments: {sorted(unknown)}")
    if state.graph is None:
        return None
    leaves = [x for x in nest.flatten(inputs, expand_composites=True) if x is not None]
    if strays := [x for x in leaves if not hasattr(x, "device")]:
        raise TypeError(f"The inputs of tf.group must be tensors or operations, but one is {strays[0]!r}.")
    ops = [x if isinstance(x, Operation) else getattr(x, "op", None) for x in leaves]
    done = raw.NoOp(name=kwargs.get("name") or "group_deps")
    done.control_inputs = (*done.control_inputs, *(op for op in ops if getattr(op, "graph", None) is state.graph))
    return done


def gated_tuple(tensors: Sequence[Any], control_inputs: Any = None, name: str | None = None) -> list[Any]:
    """Returns `tensors`, each of which is ready only once all of them and `control_inputs` are."""
    if state.graph is None:
        return tensors  # type: ignore[return-value]
    values = [x if isinstance(x, Operation) else normal(x) for x in tensors]
    if all(x is None for x in values) and not control_inputs:
        raise ValueError("`tensors` must have at least one Tensor.")
    gate = group(values, list(control_inputs or ()), name=name)

    def gated(x: Any) -> Any:
        if x is None or isinstance(x, Operation):
            return x and gate
        y = raw.Identity(x)
        y.op.control_inputs = (*y.op.control_inputs, gate)
        return y

    return nest.map_structure(gated, values, expand_composites=True)

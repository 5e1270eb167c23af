"""Operators that call subgraphs, and those on variables and tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.graph import FuncGraph, building
from headrace._src.core.registry import raw
from headrace._src.lite import model
from headrace._src.lite.calls import Call, dtype_of, scalar, translates
from headrace._src.tracing.branches import cond, switch_case
from headrace._src.tracing.loops import while_loop


def _branch(call: Call, subgraph: int, inputs: Sequence[Any]) -> Callable[[], list[Any]]:
    return lambda: call.builder.call(subgraph, inputs)


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, (list, tuple)) else [results]


@translates("IF")
def choose(call: Call, flag: Any, *inputs: Any) -> Any:
    then, otherwise = (_branch(call, call.options[f"{which}_subgraph_index"], inputs) for which in ("then", "else"))
    return _listed(cond(scalar(flag), then, otherwise))


@translates("STABLEHLO_CASE")
def case(call: Call, index: Any, *inputs: Any) -> Any:
    return _listed(
        switch_case(scalar(index), [_branch(call, at, inputs) for at in call.options["branch_subgraph_indices"]])
    )


@translates("STABLEHLO_COMPOSITE")
def composite(call: Call, *inputs: Any) -> Any:
    return call.builder.call(call.options["decomposition_subgraph_index"], inputs)


@translates("WHILE")
def loop(call: Call, *inputs: Any) -> Any:
    test, body = call.options["cond_subgraph_index"], call.options["body_subgraph_index"]
    carried = [at for at in range(len(inputs)) if not _passes_through(call.builder.model.subgraphs[body], at)]

    def merged(values: Sequence[Any]) -> list[Any]:
        changed = dict(zip(carried, values, strict=True))
        return [changed.get(at, x) for at, x in enumerate(inputs)]

    def step(*values: Any) -> list[Any]:
        results = call.builder.call(body, merged(values))
        return [results[at] for at in carried]

    # A value may change its shape in the loop. Trial passes find what stays the same.
    firsts, shapes, before = [inputs[at] for at in carried], [inputs[at].shape for at in carried], None
    while before != [shape._dims for shape in shapes]:
        before = [shape._dims for shape in shapes]
        with building(trial := FuncGraph("trial")):
            ends = step(*(trial.add_argument(x.dtype, dims, x._handle) for x, dims in zip(firsts, before)))
        shapes = [TensorShape(dims).most_specific_compatible_shape(y.shape) for dims, y in zip(before, ends)]
    return merged(while_loop(lambda *values: scalar(call.builder.call(test, merged(values))[0]), step, firsts, shapes))


def _passes_through(body: model.Subgraph, at: int) -> bool:
    return body.inputs[at] == body.outputs[at] or body.tensors[body.inputs[at]].type == "RESOURCE"


@translates("CALL_ONCE")
def call_once(call: Call) -> Any:
    """It has no inputs, so it may as well run now."""
    subgraph, started = call.options["init_subgraph_index"], call.builder.state.started
    if subgraph not in started:
        with building(None):
            call.builder.call(subgraph, [])
        started.add(subgraph)
    return []


@translates("VAR_HANDLE")
def variable(call: Call) -> Any:
    """A variable's type and shape are known only once it is used, so until then its name stands for it."""
    return [(call.options["container"] or "", call.options["shared_name"] or "")]


@translates("READ_VARIABLE")
def read_variable(call: Call, name: Any) -> Any:
    return raw.ReadVariableOp(
        call.builder.state.handle(name, call.output_dtype, tuple(call.outputs[0].shape)), call.output_dtype
    )


@translates("ASSIGN_VARIABLE")
def assign_variable(call: Call, name: Any, value: Any) -> Any:
    call.builder.state.write(name, value)
    return []


@translates("HASHTABLE")
def table(call: Call) -> Any:
    tables, number = call.builder.state.tables, call.options["table_id"]
    if number not in tables:
        with building(None):
            tables[number] = raw.HashTableV2(
                *(dtype_of(model.Tensor("", call.options[f"{x}_dtype"], [])) for x in ("key", "value"))
            )
    return tables[number]


@translates("HASHTABLE_IMPORT")
def import_table(call: Call, table: Any, keys: Any, values: Any) -> Any:
    raw.LookupTableImportV2(table, keys, values)
    return []


@translates("HASHTABLE_FIND")
def find_in_table(call: Call, table: Any, keys: Any, default: Any) -> Any:
    return raw.LookupTableFindV2(table, keys, scalar(default))


@translates("HASHTABLE_SIZE")
def table_size(call: Call, table: Any) -> Any:
    return raw.Reshape(raw.Cast(raw.LookupTableSizeV2(table), dtypes.int64), [1])

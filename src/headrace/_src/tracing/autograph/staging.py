"""Builds one tf.cond or tf.while_loop from blocks that work by changing variables."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import dtypes, nest
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.graph import FuncGraph, building
from headrace._src.core.registry import raw
from headrace._src.core.tensor import Tensor, TensorLike
from headrace._src.tracing.autograph.places import UNDEFINED, Place
from headrace._src.tracing.autograph.syntax import VALUE
from headrace._src.tracing.branches import trace_branches
from headrace._src.tracing.loops import while_loop

Block = Callable[[], Any]
_PLAIN = (numbers.Number, str, bytes, np.ndarray, np.generic)


def is_tensor(value: Any) -> bool:
    """Whether this is a tensor, or like a variable stands for one."""
    return isinstance(value, TensorLike)


def truth(value: Any, what: str = "The condition of an `if`") -> Any:
    """Returns a boolean scalar that is true where Python would find `value` true."""
    if not is_tensor(value):
        return convert_to_tensor(bool(value))
    x = convert_to_tensor(value)
    if x._dims is not None and any(size not in (1, None) for size in x._dims):
        raise ValueError(f"{what} must be a scalar, but has shape {x.shape}. Use tf.reduce_all or tf.reduce_any.")
    x = x if x._dims == () else raw.Reshape(x, np.zeros(0, np.int32))
    return x if x.dtype is dtypes.bool else raw.NotEqual(x, raw.ZerosLike(x))


def _is_compound(leaf: Any) -> bool:
    return not is_tensor(leaf) and nest.is_nested_or_composite(leaf)


def _is_data(leaf: Any) -> bool:
    """Whether a graph can pass this along. Anything else must be the same object on every path."""
    return hasattr(type(leaf), "__tf_tensor__") or isinstance(leaf, _PLAIN) or _is_compound(leaf)


def _as_data(leaf: Any, like: Any = None) -> Any:
    if _is_compound(leaf):
        return leaf
    return convert_to_tensor(leaf, dtype_hint=like.dtype if is_tensor(like) and not is_tensor(leaf) else None)


def _zeros(x: Any) -> Any:
    if x.dtype is dtypes.variant:
        zeros = raw.OptionalNone()
        zeros._handle = x._handle
        return zeros
    zero = convert_to_tensor(b"" if x.dtype is dtypes.string else np.zeros((), x.dtype.numpy))
    zeros = raw.Fill(np.array([size or 0 for size in x._dims or ()], np.int32), zero)
    return zeros if zeros._dims == x._dims else raw.PlaceholderWithDefault(zeros, shape=x._dims)


def _stand_in(value: Any) -> Any:
    """Returns something of the type and shape of `value`, for a path on which nothing reads it."""

    def fill(leaf: Any) -> Any:
        return _zeros(convert_to_tensor(leaf)) if isinstance(leaf, Tensor) else leaf

    return nest.map_structure(fill, value, expand_composites=True)


def _same_structure(place: Place, a: Any, b: Any, when: str) -> None:
    try:
        nest.assert_same_structure(a, b, check_types=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{place} must have the same nested structure {when}.\n{error}") from None


def _read(places: Sequence[Place]) -> list[Any]:
    return [place.get() for place in places]


def _write(places: Sequence[Place], values: Sequence[Any]) -> None:
    for place, value in zip(places, values):
        place.set(value)


def conditional(test: Any, then: Block, otherwise: Block, places: Sequence[Place]) -> None:
    """Traces both blocks, and leaves in each place what the block chosen at run time put there."""
    test, before = truth(test), _read(places)
    graphs, results = (FuncGraph("cond_true"), FuncGraph("cond_false")), []
    for graph, block in zip(graphs, (then, otherwise)):
        with building(graph):
            block()
        results.append(_read(places))
        _write(places, before)
    jumped = [any(place.is_flag and value is True for place, value in zip(places, each)) for each in results]
    outputs: tuple[list[Any], list[Any]] = [], []
    merged = []
    for place, *pair in zip(places, *results):
        if place.use != "dead" and _complete(place, pair, graphs, jumped):
            merged.append((place, pair[0], _merge(place, pair, graphs, outputs)))
    values = iter(trace_branches("If", test, [each.copy for each in outputs], "cond", graphs))
    for place, structure, leaves in merged:
        changed = any(leaf is UNDEFINED for leaf in leaves)
        leaves = [next(values) if leaf is UNDEFINED else leaf for leaf in leaves]
        place.set(nest.pack_sequence_as(structure, leaves) if changed else structure)


def _complete(place: Place, pair: list[Any], graphs: Sequence[FuncGraph], jumped: list[bool]) -> bool:
    """Fills in a value that only one branch gave, if that is safe. Returns whether both have one now."""
    missing = [index for index, value in enumerate(pair) if value is UNDEFINED]
    if len(missing) != 1:
        return not missing
    (index,) = missing
    if place.name == VALUE or jumped[index]:
        with building(graphs[index]):
            pair[index] = _stand_in(pair[1 - index])
        return True
    if place.use == "needed":
        raise ValueError(f"{place} must also be initialized in the {('main', 'else')[index]} branch")
    return False


def _merge(place: Place, pair: list[Any], graphs: Sequence[FuncGraph], outputs: Sequence[list[Any]]) -> list[Any]:
    """Adds the leaves that differ to `outputs`. Returns the leaves, with UNDEFINED in place of those."""
    if (pair[0] is None) != (pair[1] is None):
        branch = "main" if pair[0] is None else "else"
        if place.name == VALUE:
            raise ValueError(f"A value must also be returned from the {branch} branch.")
        raise ValueError(f"{place} is None at the end of the {branch} branch, but not of the other.")
    _same_structure(place, pair[0], pair[1], "in the main and else branches")
    leaves = []
    for a, b in zip(nest.flatten(pair[0]), nest.flatten(pair[1])):
        leaves.append(a if a is b else UNDEFINED)
        if a is b:
            continue
        if not (_is_data(a) and _is_data(b)):
            raise TypeError(f"{place} is {a!r} in the main branch and {b!r} in the else branch; both must be tensors.")
        for graph, output, leaf, other in zip(graphs, outputs, (a, b), (b, a)):
            with building(graph):
                output.append(_as_data(leaf, other))
        a, b = outputs[0][-1], outputs[1][-1]
        if is_tensor(a) != is_tensor(b):
            raise TypeError(f"{place} is {a!r} in the main branch, but {b!r} in the else branch.")
        if is_tensor(a) and a.dtype is not b.dtype:
            raise TypeError(
                f"{place} has dtype {a.dtype.name} in the main branch, but dtype {b.dtype.name} in the else branch"
            )
    return leaves


def loop(
    test: Callable[..., Any], step: Callable[..., Sequence[Any]], own: Sequence[Any], places: Sequence[Place],
    options: dict[str, Any],
) -> None:  # fmt: skip
    """Stages `while test(*own): own = step(*own)`, where both also read and change `places`."""
    before = _read(places)
    start = _starting_values(test, step, own, places, before)
    carried = [(place, value) for place, value in zip(places, start) if place.use != "dead" and value is not UNDEFINED]
    leaves = [[leaf for leaf in nest.flatten(value) if _is_data(leaf)] for _, value in carried]
    initial = [[_as_data(leaf) for leaf in each] for each in leaves]
    declared = _declared_shapes(options.pop("shape_invariants", ()))
    shapes = [[declared.get(id(leaf)) for leaf in each] for each in leaves]

    def enter(values: Sequence[Any]) -> None:
        _write(places, before)
        rest = iter(values[len(own) :])
        for place, value in carried:
            old = nest.flatten(value)
            if any(map(_is_data, old)):
                value = nest.pack_sequence_as(value, [next(rest) if _is_data(leaf) else leaf for leaf in old])
            place.set(value)

    def condition(*values: Any) -> Any:
        enter(values)
        return truth(test(*values[: len(own)]), "The condition of a `while` loop")

    def body(*values: Any) -> list[Any]:
        enter(values)
        following = list(step(*values[: len(own)]))
        for (place, value), tensors, allowed in zip(carried, initial, shapes):
            following += _after_iteration(place, value, tensors, allowed)
        return following

    flat = [*own, *itertools.chain(*initial)]
    if declared:
        options["shape_invariants"] = [*[None] * len(own), *itertools.chain(*shapes)]
    enter(while_loop(condition, body, flat, **options))


def _declared_shapes(pairs: Any) -> dict[int, Any]:
    found = {}
    for value, shapes in pairs:
        for leaf, shape in zip(nest.flatten(value), nest.flatten_up_to(value, shapes, check_types=False)):
            found[id(leaf)] = shape if _is_compound(leaf) else TensorShape(getattr(shape, "shape", shape))
    return found


def _starting_values(test: Any, step: Any, own: Sequence[Any], places: Sequence[Place], before: list[Any]) -> list[Any]:
    """Gives a value to what is first set inside the loop and read later, by tracing the body once more."""
    lacking = [place.use == "needed" and (value is UNDEFINED or value is None) for place, value in zip(places, before)]
    if not any(lacking):
        return before
    with building(FuncGraph("loop_probe")):
        step(*own)
    after = _read(places)
    _write(places, before)
    start = [_stand_in(new) if lacks else old for old, new, lacks in zip(before, after, lacking)]
    unset = [
        str(place)
        for place, value, lacks in zip(places, start, lacking)
        if lacks and place.name != VALUE and any(map(_is_data, nest.flatten(value)))
    ]
    if unset:
        raw.Assert(truth(test(*own)), [f"loop must iterate at least once to initialize {', '.join(unset)}"])
    return start


def _after_iteration(place: Place, start: Any, tensors: list[Any], shapes: list[Any]) -> list[Any]:
    """Returns the place's tensors, once sure that they can go round again."""
    value = place.get()
    if value is UNDEFINED or value is None and start is not None:
        raise ValueError(f"{place} is {'None' if value is None else 'undefined'} at the end of the iteration.")
    _same_structure(place, start, value, "before and after one iteration")
    following: list[Any] = []
    for old, new in zip(nest.flatten(start), nest.flatten(value)):
        if not (_is_data(old) and _is_data(new)):
            if old is not new:
                raise TypeError(f"{place} is {old!r} before the loop, but {new!r} after one iteration; use tensors.")
            continue
        old, shape = tensors[len(following)], shapes[len(following)]
        following.append(new := _as_data(new, old))
        if not (is_tensor(old) and is_tensor(new)):
            continue
        if old.dtype is not new.dtype:
            raise TypeError(
                f"{place} has dtype {old.dtype.name} before the loop, but dtype {new.dtype.name} after one iteration"
            )
        if not new.shape.is_compatible_with(old.shape if shape is None else shape):
            raise ValueError(
                f"{place} has shape {old.shape} before the loop, but shape {new.shape} after one iteration. "
                "Use tf.autograph.experimental.set_loop_options to set shape invariants."
                if shape is None
                else f"{place} has shape {new.shape} after one iteration, which does not conform with the shape "
                f"invariant {shape}."
            )
    return following

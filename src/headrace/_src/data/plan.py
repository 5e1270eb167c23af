"""What a dataset is while a program runs.

A dataset op gives a `Plan`: its inputs and attrs, and the `Stage` class that reads it. Opening a plan
makes a stage, an iterator of flat elements that keeps its whole position in attributes. A stage
that raises an OpError has failed for one element only, and can be asked for the next.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from headrace._src.api.config import is_op_determinism_enabled
from headrace._src.base import dtypes, errors, source
from headrace._src.base.config import allowed_cores
from headrace._src.core.graph import FuncGraph
from headrace._src.core.registry import REQUIRED, Attr, OpDef, op
from headrace._src.core.tensor import Opaque
from headrace._src.core.type_spec import TensorSpec
from headrace._src.data.structure import Element
from headrace._src.ops.random.shares import operations, seeded_stream

AUTOTUNE = INFINITE = -1
UNKNOWN = -2
SHARD_HINT = -1  # Stands for the arguments of `shard` that a distribution strategy fills in.
FUNCTION: Any = object()  # Marks an attr that holds a FuncGraph.
_QUIET_OPS: set[str] = set()  # The ops of the stages that are `quiet`.


class Mode:
    debug = False


class Origin:
    """What Python knows of a dataset op beyond TensorFlow's attrs. It travels as the op's private state."""

    def __init__(self, label: str, spec: Any, options: Any = None, private: dict[str, Any] | None = None) -> None:
        self.label, self.spec, self.options, self.private = label, spec, options, private or {}
        self.stack = source.capture()

    def explain(self, error: Exception, element: Element | None = None) -> errors.OpError:
        """Returns an error that names this stage, the user's line and the record that `element` came from."""
        message = error.message if isinstance(error, errors.OpError) else str(error)
        message += f"\nIn the dataset stage {self.label}, made at:\n{source.describe(self.stack)}"
        if type(element) is Located:
            message += f"\nThe element came from {_describe(element.place)}."
        # An OutOfRangeError would pass for the end of the data.
        keeps = isinstance(error, errors.OpError) and not isinstance(error, errors.OutOfRangeError)
        explained = error if keeps else errors.InvalidArgumentError.of(message)
        assert isinstance(explained, errors.OpError)
        explained.message, explained.located = message, True
        return explained


class Settings:
    """What an iterator's options mean to its stages."""

    def __init__(self, plan: Plan) -> None:
        options, self.strict = plan.origin.options, is_op_determinism_enabled()
        self.deterministic, self.memory, threads, tuned = True, 256 << 20, None, True
        if options is not None:
            self.deterministic = options.deterministic is not False
            self.memory = options.autotune.ram_budget or self.memory
            threads = options.autotune.cpu_budget or options.threading.private_threadpool_size
            tuned = options.autotune.enabled is not False
        cores = usable_cores()
        self.threads = threads or cores + (cores > 1)  # The spare one works while another waits for the GIL.
        # Threads would share out random numbers and other effects in an order that varies.
        self.sequential, self.tuned = Mode.debug or self.strict and not plan.is_quiet, tuned


def usable_cores() -> int:
    return allowed_cores()


class Located(list):
    """An element that came from a file. `place` is (path, unit, number), or a list of places for a batch."""

    __slots__ = ("place",)
    place: Any


def located(element: Element, place: Any) -> Located:
    result = Located(element)
    result.place = place
    return result


def _describe(place: Any) -> str:
    numbers: dict[tuple[str, str], list[int]] = {}
    pending = [place]
    while pending:
        place = pending.pop()
        if type(place) is list:
            pending += reversed(place)
        else:
            numbers.setdefault(place[:2], []).append(place[2])
    parts = []
    for (path, unit), found in numbers.items():
        if len(found) > 2 and found == list(range(found[0], found[-1] + 1)):
            shown = f"{found[0]} to {found[-1]}"
        else:
            shown = ", ".join(map(str, found[:32])) + ", ..." * (len(found) > 32)
        parts.append(f"{unit}{'s' * (len(found) > 1)} {shown} of {path}")
    return "; ".join(parts[:8]) + "; ..." * (len(parts) > 8)


def _has_effects(graph: FuncGraph) -> bool:
    """Making a dataset counts as an effect only if reading it would."""
    return any(
        any(map(_has_effects, op.subgraphs)) if op.type in _QUIET_OPS else op.has_effects for op in graph.operations
    )


class Plan(Opaque):
    """The value of a dataset's variant tensor. The op's inputs and attrs are its attributes."""

    def __init__(self, kind: type[Stage], origin: Origin, **fields: Any) -> None:
        self.kind, self.origin = kind, origin
        self.__dict__.update(fields, **origin.private)
        self.count_of_elements = UNKNOWN

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    @property
    def _fields(self) -> list[Any]:
        return [x for value in list(vars(self).values()) for x in (value if type(value) is list else [value])]

    @functools.cached_property
    def streams(self) -> frozenset[Any]:
        """Those of the seeded random ops that reading it runs."""
        reached: set[Any] = {self}
        pending = [self]
        while pending:
            fields = {x for x in pending.pop()._fields if isinstance(x, (Plan, FuncGraph))} - reached
            reached |= fields
            pending += [x for x in fields if type(x) is Plan]
        ops = [op for x in reached if isinstance(x, FuncGraph) for op in operations(x)]
        return frozenset(filter(None, map(seeded_stream, ops)))

    @property
    def is_quiet(self) -> bool:
        """Whether reading it runs no Python of the user's and no op with an effect."""
        values = self._fields
        inputs_are = all(value.is_quiet for value in values if type(value) is Plan)
        return self.kind.quiet and inputs_are and not any(_has_effects(x) for x in values if isinstance(x, FuncGraph))

    def open(self, settings: Settings) -> Any:
        return self.kind(self, settings)

    def __repr__(self) -> str:
        return f"<dataset {self.origin.label}>"


class Stage:
    """One pass over a plan."""

    definition: ClassVar[OpDef]
    quiet: ClassVar[bool] = True  # Whether reading further than the user asked runs none of their code.

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self.plan, self.settings = plan, settings
        self.input: Any = plan.input_dataset.open(settings) if hasattr(plan, "input_dataset") else None
        self.start()

    def start(self) -> None:
        """Sets up the position."""

    @staticmethod
    def prepare(plan: Plan) -> None:
        """Checks a new plan, raising ValueError, and adds whatever its passes share."""

    @staticmethod
    def cardinality(plan: Plan) -> int:
        return UNKNOWN

    def __iter__(self) -> Stage:
        return self

    def __next__(self) -> Element:
        raise NotImplementedError


def same_count(plan: Plan) -> int:
    return plan.input_dataset.count_of_elements


def read_into(elements: list[Element], stage: Any, count: int) -> None:
    """Appends `count` elements, or as many as remain. Those before a failure stay appended.

    A stage may have a method of this name, which does just what that many calls of `next` would.
    """
    if hasattr(stage, "read_into"):
        stage.read_into(elements, count)
    else:
        elements.extend(itertools.islice(stage, count))


def take_up_to(stage: Any, count: int) -> list[Element]:
    """Reads `count` elements, or as many as remain. Raises StopIteration if none does."""
    elements: list[Element] = []
    read_into(elements, stage, count)
    if not elements:
        raise StopIteration
    return elements


_TYPED = {"serialized_options": Attr("serialized_options", "bytes", REQUIRED),
          "output_types": Attr("output_types", "DTypes", REQUIRED),
          "output_shapes": Attr("output_shapes", "Shapes", REQUIRED)}  # fmt: skip
_Kind = TypeVar("_Kind", bound=type[Stage])


def stage(
    signature: str, *, typed: str = "output_types output_shapes", positive: str = "", vectors: str = "",
    metadata: bool = True, private: bool = False, **defaults: Any,
) -> Callable[[_Kind], _Kind]:  # fmt: skip
    """Registers the op that makes plans for the decorated stage.

    Inputs of a fixed dtype reach the plan as Python values, and must be scalars unless named in
    `vectors`. Those in `positive` must be above zero. `defaults` are the op's other attrs. A
    `private` op depends on Python objects, so it has no TensorFlow name to be found by.
    """

    def register(kind: _Kind) -> _Kind:
        def body(*inputs: Any, _state: Origin, **attrs: Any) -> Plan:
            fields = dict(attrs)
            for arg, value in zip(kind.definition.inputs, inputs):
                if arg.fixed is dtypes.variant:
                    for each in value if arg.count else [value]:
                        check_plan(each)
                elif arg.name in vectors.split():
                    value = [x.ravel().tolist() for x in value] if arg.count else value.ravel().tolist()
                elif arg.fixed:
                    if value.ndim:
                        raise ValueError(f"`{arg.name}` must be a scalar, but has shape {list(value.shape)}.")
                    value = value.item()
                if arg.name in positive.split() and value <= 0:
                    raise ValueError(f"`{arg.name}` must be greater than zero, but is {value}.")
                fields[arg.name] = value
            return make_plan(kind, _state, **fields)

        def origin(output_types: Sequence[Any] = (), output_shapes: Sequence[Any] = (), **_: Any) -> Origin:
            return Origin(kind.definition.name, tuple(map(TensorSpec, output_shapes, output_types)))

        full, rule = f"{signature} -> handle: variant", lambda *_, **__: ()
        if private:
            kind.definition = OpDef(full, body, rule, "", True, True, origin, {})
        else:
            kind.definition = op(full, shape=rule, host=True, state=origin, gradient=False)(body)
        attrs = [Attr(name, "Graph", REQUIRED) for name, value in defaults.items() if value is FUNCTION]
        attrs += [_TYPED[name] for name in typed.split()]
        attrs += [Attr(name, type(x).__name__, x) for name, x in defaults.items() if x is not FUNCTION]
        vars(kind.definition)["attrs"] = (*attrs, *[Attr("metadata", "bytes", b"")] * metadata)
        _QUIET_OPS.update([kind.definition.name] * kind.quiet)
        return kind

    return register


def make_plan(kind: type[Stage], origin: Origin, **fields: Any) -> Plan:
    plan = Plan(kind, origin, **fields)
    kind.prepare(plan)
    plan.count_of_elements = kind.cardinality(plan)
    return plan


def check_plan(value: Any) -> Plan:
    if type(value) is not Plan:
        raise ValueError(f"Expected a dataset, but the variant holds {value!r}.")
    return value

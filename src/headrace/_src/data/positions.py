"""An iterator's position as strings for a checkpoint: a JSON outline, then the arrays that it refers to.

The outline holds the attributes of each stage. Plans are code, so they are only referred to: by number
for those that the program built, and by the call that gave them for those that a stage's function made.
"""

from __future__ import annotations

import collections
import itertools
import json
from concurrent.futures import Future
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from headrace._src.base import dtypes, errors
from headrace._src.data import rows
from headrace._src.data.plan import Located, Mode, Plan, Settings, Stage, located
from headrace._src.data.randomness import Words
from headrace._src.data.stages import batching, files, mapping, ordering, sources
from headrace._src.data.stages.prefetch import ReadAhead
from headrace._src.protos.tensor import TensorProto, array_from_proto, array_to_proto

_VERSION = 1  # The names of stages and of their attributes are part of it, and old versions must stay readable.
# What a stage works out from its plan or from this machine, or cannot keep.
_REBUILT = {
    "plan",
    "settings",
    "call",
    "get",
    "chunks",
    "pool",
    "pace",
    "threads",
    "in_order",
    "records",
    "values",
    "share",
}
_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "deque": collections.deque}
_EMPTY = type(ordering.FINISHED)


def _inputs(plan: Plan) -> list[Plan]:
    fields = [value for name, value in sorted(vars(plan).items()) if name != "filled"]
    return [x for value in fields for x in (value if type(value) is list else [value]) if type(x) is Plan]


class _Plans:
    """Numbers plans in an order that depends only on how they were built."""

    def __init__(self, root: Plan) -> None:
        self.plans: list[Plan] = []
        self.numbers: dict[int, int] = {}
        self.register(root)
        self.outline = [plan.kind.__name__ for plan in self.plans]
        self.dtypes = [" ".join(x.name for x in vars(plan).get("output_types", ())) for plan in self.plans]

    def register(self, plan: Plan) -> Plan:
        pending = [plan]
        while pending:
            each = pending.pop()
            if id(each) not in self.numbers:
                self.numbers[id(each)] = len(self.plans)
                self.plans.append(each)
                pending += _inputs(each)
        return plan


class _Writer(_Plans):
    def __init__(self, root: Plan) -> None:
        super().__init__(root)
        self.arrays: list[bytes] = []

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if isinstance(value, (np.ndarray, np.generic, bytes)):
            array = np.asarray(value, object if kind is bytes else None)
            self.arrays.append(array_to_proto(array, dtypes.from_numpy(array.dtype)).SerializeToString())
            return ["array" if kind is np.ndarray else "item", len(self.arrays) - 1]
        if kind is Located:
            return ["located", self.encode(list(value)), self.encode(value.place)]
        if kind in _COLLECTIONS.values():
            return [kind.__name__, *map(self.encode, value)]
        if kind is ordering._Spill:
            return self.encode([value[index] for index in range(len(value))])
        if kind is dict:
            return ["dict", *map(self.encode, value.items())]
        if kind is Words:
            return ["words", value.seed, value.seed2, value.blocks, list(value.pending)]
        if kind is Future:
            return ["future", self.encode(value.exception() or value.result())]
        if kind is _EMPTY:
            return ["finished"]
        if isinstance(value, BaseException):
            return ["error", kind.__name__, str(value)]
        if kind is ReadAhead:
            return self._read_ahead(value.feed)
        if kind is Plan:
            return self._plan(value)
        if isinstance(value, Stage):
            plan = self._plan(value.plan)
            fields = {name: self.encode(x) for name, x in vars(value).items() if name not in _REBUILT}
            return ["stage", plan, fields]
        raise errors.UnimplementedError.of(f"Cannot save an iterator that holds {value!r:.200}.")

    def _read_ahead(self, feed: Any) -> Any:
        with feed.changed:  # Once the queue is full, the thread rests until an element is taken.
            while feed.running and not feed.is_full():
                feed.changed.wait()
        size = feed.capacity if feed.memory == float("inf") else -1
        return ["ahead", size, self.encode(feed.source), self.encode(list(feed.items))]

    def _plan(self, plan: Plan) -> Any:
        if id(plan) in self.numbers:
            return ["plan", self.numbers[id(plan)]]
        if plan.kind is sources.Indexed:
            owner = next(number for number, other in enumerate(self.plans) if other.origin is plan.origin)
            encoded = ["listed", owner, self.encode(list(map(plan.get, range(plan.length))))]
        elif hasattr(plan, "made_by") and plan.made_by[0]() is not None:
            maker, call, element, index, depth = plan.made_by
            name = next(name for name, value in vars(maker()).items() if value is call())
            encoded = ["made", self._plan(maker()), name, self.encode(element), index, depth]
        else:
            raise errors.UnimplementedError.of(f"Cannot save an iterator that holds {plan!r}.")
        self.register(plan)
        return encoded


class _Reader(_Plans):
    def __init__(self, root: Plan, arrays: list[bytes]) -> None:
        super().__init__(root)
        self.arrays, self.settings = arrays, Settings(root)

    def decode(self, value: Any) -> Any:
        if type(value) is not list:
            return value
        kind, *parts = value
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](map(self.decode, parts))
        return getattr(self, f"read_{kind}")(*parts)

    def read_array(self, index: int) -> np.ndarray:
        return array_from_proto(TensorProto.FromString(self.arrays[index]))

    def read_item(self, index: int) -> Any:
        return self.read_array(index)[()]

    def read_located(self, element: Any, place: Any) -> Located:
        return located(self.decode(element), self.decode(place))

    def read_dict(self, *pairs: Any) -> dict[Any, Any]:
        return dict(map(self.decode, pairs))

    def read_words(self, seed: int, seed2: int, blocks: int, pending: list[int]) -> Words:
        if not all(type(number) is int for number in (seed, seed2, blocks, *pending)):
            raise ValueError("its random numbers are not integers")
        words = Words(seed, seed2)
        words.blocks, words.pending = blocks, pending
        return words

    def read_future(self, outcome: Any) -> Future[Any]:
        future: Future[Any] = Future()
        result = self.decode(outcome)
        (future.set_exception if isinstance(result, BaseException) else future.set_result)(result)
        return future

    def read_finished(self) -> Any:
        return ordering.FINISHED

    def read_error(self, name: str, message: str) -> BaseException:
        kinds = {kind.__name__: kind for kind in errors.OpError.__subclasses__()}
        return StopIteration() if name == "StopIteration" else kinds.get(name, errors.UnknownError).of(message)

    def read_ahead(self, size: int, source: Any, items: Any) -> ReadAhead:
        ahead = ReadAhead(self.decode(source), size, self.settings)
        feed = ahead.feed
        feed.items.extend(self.decode(items))
        feed.held = sum(size for _, size in feed.items)
        if feed.capacity < 1:
            raise ValueError(f"it reads ahead by {size} elements")
        return ahead

    def read_plan(self, number: int) -> Plan:
        return self.plans[number]

    def read_listed(self, owner: int, elements: Any) -> Plan:
        return self.register(sources.listed(self.plans[owner].origin, self.decode(elements)))

    def read_made(self, maker: Any, name: str, element: Any, index: int, depth: int) -> Plan:
        call = getattr(self.decode(maker), name)
        if not getattr(call, "makes_plans", False):
            raise ValueError(f"{name} does not make datasets")
        plan = call(self.decode(element))[index]
        for _ in range(depth):
            plan = plan.input_dataset
        return self.register(plan)

    def read_stage(self, saved_plan: Any, fields: dict[str, Any]) -> Stage:
        plan = self.decode(saved_plan)
        stage = object.__new__(plan.kind)
        stage.plan, stage.settings, stage.input = plan, self.settings, None
        stage.start()
        vars(stage).update({key: self.decode(value) for key, value in fields.items() if key not in _REBUILT})
        _resume(stage)
        return stage


def _resume(stage: Any) -> None:
    """Rebuilds what a stage could not save. Files and generators are read again up to where they were."""
    if isinstance(stage, files.Reader) and stage.opened:
        stage.records = stage.read()
        if isinstance(stage, files.Csv):
            line = stage.number
            stage.records = itertools.dropwhile(lambda row: row[0] <= line, stage.records)
        else:
            stage.records = itertools.islice(stage.records, stage.number, None)
    elif isinstance(stage, sources.Generator):
        count, stage.position = stage.position, 0
        collections.deque(itertools.islice(stage, count), 0)
    elif isinstance(stage, batching.Unbatch) and stage.batch:
        _, stage.get = rows.split(batching._input_spec(stage.plan), stage.batch)
    elif isinstance(stage, ordering.Cache) and stage.input is None and stage.plan.filled is None:
        stage.plan.filled = stage.elements
    elif isinstance(stage, mapping.Map):
        stage.position = 0  # It counts towards running in chunks, which starts over.


class _Resumed:
    """A stage whose attributes came from a file, so that a flaw in them may show only when it is read."""

    def __init__(self, stage: Any, plan: Plan) -> None:
        self.stage, self.types = stage, vars(plan).get("output_types")

    def __next__(self) -> Any:
        try:
            element = next(self.stage)
            if self.types and len(element) != len(self.types):
                raise ValueError(f"an element has {len(element)} parts, not {len(self.types)}")
            return element
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise _misfit(repr(error)) from error


def _misfit(problem: Any) -> errors.OpError:
    return errors.InvalidArgumentError.of(f"The saved position does not fit this iterator: {problem}")


def save(plan: Plan, stage: Any) -> np.ndarray:
    writer = _Writer(plan)
    position = writer.encode(stage.stage if type(stage) is _Resumed else stage)
    seeds = {number: writer.encode(x.seeds.words) for number, x in enumerate(writer.plans) if hasattr(x, "seeds")}
    outline = {"version": _VERSION, "plans": writer.outline, "position": position, "seeds": seeds}
    outline["dtypes"] = writer.dtypes
    return np.array([json.dumps(outline, separators=(",", ":")).encode(), *writer.arrays], object)


def restore(plan: Plan, saved: np.ndarray) -> Any:
    """Returns the stage that `save` was given, in a pipeline that was built in the same way."""
    try:
        text, *arrays = saved.tolist()
        outline, reader = json.loads(text), _Reader(plan, arrays)
        if outline["version"] != _VERSION:
            raise errors.UnimplementedError.of(
                f"The iterator's position was saved in version {outline['version']} of its layout, and this "
                f"headrace reads version {_VERSION}. Upgrade headrace, or leave the iterator out of the Checkpoint."
            )
        if outline["plans"] != reader.outline:
            raise ValueError(f"it was saved from {outline['plans']}, but this pipeline is {reader.outline}")
        for saved_types, types in zip(outline.get("dtypes", ()), reader.dtypes):  # Early positions list none.
            if saved_types and types and saved_types != types:
                raise ValueError(f"it was saved from elements of {saved_types}, but this pipeline has {types}")
        stage = reader.decode(outline["position"])
        for number, words in outline["seeds"].items():
            reader.plans[int(number)].seeds.words = reader.read_words(*words[1:])
        return stage if Mode.debug else _Resumed(stage, plan)  # In debug mode the errors may be the user's own.
    except (ArithmeticError, AttributeError, DecodeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise _misfit(error) from None

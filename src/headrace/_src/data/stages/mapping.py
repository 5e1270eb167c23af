"""Stages that apply a user's function to each element."""

from __future__ import annotations

import collections
import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._src.base import errors
from headrace._src.base.tensor_shape import is_known
from headrace._src.base.traceme import TraceMe, new_link
from headrace._src.data import vectorize
from headrace._src.data.functions import bind
from headrace._src.data.plan import (
    AUTOTUNE,
    FUNCTION,
    INFINITE,
    UNKNOWN,
    Located,
    Plan,
    Stage,
    check_plan,
    located,
    same_count,
    stage,
    usable_cores,
)
from headrace._src.data.stages.ordering import FINISHED
from headrace._src.data.stages.prefetch import Pace, ReadAhead
from headrace._src.data.stages.sources import listed
from headrace._src.data.stages.workers import Pool
from headrace._src.data.structure import Element
from headrace._src.ops.random.shares import Share, operations, seeded_stream

_CALLING = "input_dataset: variant, other_arguments: *Targuments"
_CALLS_IN_TURN = 3  # By then a function has been compiled, so no race decides which elements NumPy rounds.
_WARM_UP = 256  # The elements that a map runs one by one before it looks into running many at once.


def _check_parallelism(name: str, count: int) -> None:
    if count <= 0 and count != AUTOTUNE:
        raise ValueError(f"`{name}` must be greater than zero, or AUTOTUNE, but is {count}.")


def _after(state: Element, element: Element) -> Element:
    joined = [*state, *element]
    return located(joined, element.place) if type(element) is Located else joined


class Calling(Stage):
    @staticmethod
    def prepare(plan: Plan) -> None:
        plan.call = bind(plan, plan.f, plan.other_arguments)


@stage(f"MapDataset({_CALLING})", f=FUNCTION, use_inter_op_parallelism=True, preserve_cardinality=False,
       force_synchronous=False)  # fmt: skip
class Map(Calling):
    """`ready` holds results that were computed ahead, and errors in their turn."""

    cardinality = staticmethod(same_count)

    def start(self) -> None:
        self.call = self.plan.call
        self.ready: collections.deque[Any] = collections.deque()
        self.chunks: vectorize.Chunks | None = None
        self.position, self.has_errors = 0, False

    def __next__(self) -> Element:
        if not self.ready:
            if self.position == _WARM_UP and not self.settings.sequential:
                self.chunks = vectorize.chunks_for(self.plan)
            self.position += 1
            if self.chunks is None:
                return self.one()
            results, self.has_errors = self.chunks.run(self.input)
            self.ready.extend(results)
        item = self.ready.popleft()
        if isinstance(item, Exception):
            raise item
        return item

    def read_into(self, elements: list[Element], count: int) -> None:
        ready, goal = self.ready, len(elements) + count
        while len(elements) < goal and (element := next(self, None)) is not None:
            elements.append(element)
            if ready and not self.has_errors:
                elements += [ready.popleft() for _ in range(min(goal - len(elements), len(ready)))]

    def one(self) -> Element:
        return self.call(next(self.input))


def _timed(call: Callable[[Element], Element], element: Element) -> tuple[Element, float]:
    began = time.perf_counter()
    return call(element), time.perf_counter() - began


def _produce(call: Callable[[Element], Element], element: Element, link: int) -> tuple[Element, float]:
    with TraceMe("ParallelMapProduce", kind="stage", level=2) as span:
        span.produce(link)
        return _timed(call, element)


def _measure_draws(plan: Plan, share: Share, element: Element) -> Element:
    before = {stream: place.copy() for stream, place in share.places.items()}
    result = share.call(plan.call, element)
    plan.steps = {stream: place - before[stream] for stream, place in share.places.items()}
    return result


@stage(f"ParallelMapDatasetV2({_CALLING}, num_parallel_calls: int64)", f=FUNCTION, use_inter_op_parallelism=True,
       deterministic="default", preserve_cardinality=False, use_unbounded_threadpool=False)  # fmt: skip
class ParallelMap(Map):
    """The consumer reads the input, and keeps up to two calls for each thread in `pending`.

    It also gives each call its own share of the seeded streams. Where all calls draw as many numbers, `plan.steps`
    says how many, and they are the very numbers that calls made one by one would get.
    """

    pool: Any = None
    share: Any = None

    @staticmethod
    def prepare(plan: Plan) -> None:
        _check_parallelism("num_parallel_calls", plan.num_parallel_calls)
        Calling.prepare(plan)
        ops = list(operations(plan.f))
        drawing = [op for op in ops if seeded_stream(op)]
        plan.own_streams, plan.steps = frozenset(map(seeded_stream, drawing)), None
        may_wait = any(op.definition.host and op.definition.stateful and "_state" not in op.attrs for op in ops)
        plan.calls_in_turn = 0 if may_wait else _CALLS_IN_TURN  # Python's calls may be waiting for each other.
        plan.draws_evenly = all(
            op.graph is plan.f and all(is_known(x._dims) for x in (*op.inputs, *op.outputs)) for op in drawing
        )

    def start(self) -> None:
        super().start()
        plan, settings = self.plan, self.settings
        tuned = plan.num_parallel_calls == AUTOTUNE
        self.threads = 0 if settings.sequential else settings.threads if tuned else plan.num_parallel_calls
        self.pace = Pace(not (tuned and settings.tuned))
        asked = settings.deterministic if plan.deterministic == "default" else plan.deterministic == "true"
        self.in_order = asked or settings.strict
        self.pending: collections.deque[Any] = collections.deque()
        if plan.own_streams and self.threads:
            self.share = Share(plan.own_streams)

    def one(self) -> Element:
        try:
            if self.pace.threaded and self.threads:
                self._submit()
            if self.pending:
                result, seconds = self._collect()
            else:
                element = next(self.input)
                result, seconds = _timed(self._next_call(), element)
        except StopIteration:
            if self.share is not None:
                self.share.give_back()
            raise
        self.pace.record(seconds)
        if self.pending and self.position == _WARM_UP:
            self.position -= 1  # Chunks must not overtake calls that are under way.
        return result

    def _next_call(self) -> Callable[[Element], Element]:
        plan, share, call = self.plan, self.share, self.call
        if share is not None and plan.calls_in_turn and plan.draws_evenly and plan.steps is None:
            call = functools.partial(_measure_draws, plan, share)
        elif share is not None:
            call = functools.partial(share.call(Share, plan.own_streams, plan.steps).call, call)
        plan.calls_in_turn = max(plan.calls_in_turn - 1, 0)
        return call

    def _submit(self) -> None:
        from concurrent import futures

        if self.pool is None:
            self.pool = Pool(self.threads)
        most = 1 if self.plan.calls_in_turn else 2 * self.threads
        while len(self.pending) < most and self.input is not FINISHED:
            try:
                link, element = new_link(), next(self.input)
                self.pending.append(self.pool.submit(functools.partial(_produce, self._next_call(), element, link)))
                self.pending[-1].link = link
            except StopIteration:
                self.input = FINISHED
                self.pool.retire()
            except errors.OpError as error:
                self.pending.append(futures.Future())
                self.pending[-1].set_exception(error)

    def _collect(self) -> tuple[Element, float]:
        """A call stays pending until it is done, so Ctrl-C in the wait loses no element."""
        from concurrent import futures

        with TraceMe("ParallelMapConsume", kind="input", level=2) as span:
            first = self.pending[0]
            if not self.in_order:
                done = futures.wait(self.pending, return_when=futures.FIRST_COMPLETED).done
                first = next(future for future in self.pending if future in done)
            span.consume(getattr(first, "link", 0))
            first.exception()
            self.pending.remove(first)
            return first.result()

    def __del__(self) -> None:
        if self.pool is not None:
            self.pool.close()


@stage(f"FilterDataset({_CALLING})", predicate=FUNCTION)
class Filter(Stage):
    @staticmethod
    def prepare(plan: Plan) -> None:
        plan.call = bind(plan, plan.predicate, plan.other_arguments)

    def passes(self, element: Element) -> bool:
        (verdict,) = self.plan.call(element)
        if verdict.ndim:
            raise self.plan.origin.explain(ValueError("`predicate` must return a scalar bool."), element)
        return bool(verdict)

    def __next__(self) -> Element:
        for element in self.input:
            if self.passes(element):
                return element
        raise StopIteration


@stage(f"TakeWhileDataset({_CALLING})", predicate=FUNCTION)
class TakeWhile(Filter):
    def __next__(self) -> Element:
        element = next(self.input)
        if not self.passes(element):
            self.input = FINISHED
            raise StopIteration
        return element


@stage("ScanDataset(input_dataset: variant, initial_state: *Tstate, other_arguments: *Targuments)", f=FUNCTION,
       preserve_cardinality=False, use_default_device=True)  # fmt: skip
class Scan(Calling):
    cardinality = staticmethod(same_count)

    def start(self) -> None:
        self.state = self.plan.initial_state

    def __next__(self) -> Element:
        results = self.plan.call(_after(self.state, next(self.input)))
        self.state = results[: len(self.state)]
        return results[len(self.state) :]


@stage(f"FlatMapDataset({_CALLING})", f=FUNCTION)
class FlatMap(Calling):
    def start(self) -> None:
        self.inner = FINISHED

    def __next__(self) -> Element:
        while True:
            element = next(self.inner, None)
            if element is not None:
                return element
            self.inner = FINISHED
            self.inner = check_plan(self.plan.call(next(self.input))[0]).open(self.settings)


@stage(f"InterleaveDataset({_CALLING}, cycle_length: int64, block_length: int64)", positive="block_length",
       f=FUNCTION)  # fmt: skip
class Interleave(Stage):
    """`cycle` has an iterator, None for a slot that awaits one, or the error met in opening it."""

    @staticmethod
    def prepare(plan: Plan) -> None:
        _check_parallelism("cycle_length", plan.cycle_length)
        _check_parallelism("num_parallel_calls", getattr(plan, "num_parallel_calls", 1))
        Calling.prepare(plan)

    def start(self) -> None:
        length = self.plan.cycle_length
        if length == AUTOTUNE:
            cores = usable_cores()
            calls = getattr(self.plan, "num_parallel_calls", cores)
            length = (2 * cores + 2) // 3 if calls == AUTOTUNE else min(calls, cores)
        self.cycle: list[Any] = [None] * length
        self.turn = self.taken = 0

    def open_next(self) -> Any:
        """The iterator for the next element of the input, or None if there is none."""
        try:
            element = next(self.input, None)
            if element is None:
                self.input = FINISHED
                return None
            return self.open(check_plan(self.plan.call(element)[0]))
        except errors.OpError as error:
            return error

    def open(self, inner: Plan) -> Any:
        return inner.open(self.settings)

    def vacate(self) -> None:
        self.cycle[self.turn] = None

    def advance(self) -> None:
        self.turn, self.taken = (self.turn + 1) % len(self.cycle), 0

    def __next__(self) -> Element:
        cycle = self.cycle
        while self.input is not FINISHED or any(cycle):
            if self.taken == self.plan.block_length:
                self.advance()
            inner = cycle[self.turn] = cycle[self.turn] or self.open_next()
            if isinstance(inner, Exception):
                cycle[self.turn] = None
                raise inner
            if inner is not None:
                self.taken += 1
                element = next(inner, None)
                if element is not None:
                    return element
                self.vacate()
            self.advance()
        raise StopIteration


@stage(f"ParallelInterleaveDatasetV4({_CALLING}, cycle_length: int64, block_length: int64, "
       "buffer_output_elements: int64, prefetch_input_elements: int64, num_parallel_calls: int64)",
       positive="block_length", f=FUNCTION, deterministic="default")  # fmt: skip
class ParallelInterleave(Interleave):
    """Opens each dataset as soon as it has a slot, and reads it ahead. The order is that of Interleave."""

    def open(self, inner: Plan) -> Any:
        if self.settings.sequential:
            return inner.open(self.settings)
        size = self.plan.buffer_output_elements
        ahead = ReadAhead.of(inner, size if size > 0 else 2 * self.plan.block_length, self.settings)
        ahead.wake()
        return ahead

    def start(self) -> None:
        super().start()
        self.is_open = self.settings.sequential

    def vacate(self) -> None:
        self.cycle[self.turn] = None if self.settings.sequential else self.open_next()

    def __next__(self) -> Element:
        if not self.is_open:
            self.cycle, self.is_open = [self.open_next() for _ in self.cycle], True
        return super().__next__()


def _captures(*names: str) -> str:
    return ", ".join(f"{name}_func_other_arguments: *T{name}_func_other_arguments" for name in names)


def _bind_all(plan: Plan, *names: str) -> None:
    for name in names:
        setattr(plan, name, bind(plan, getattr(plan, f"{name}_func"), getattr(plan, f"{name}_func_other_arguments")))


def _scalar(plan: Plan, name: str, element: Element) -> int:
    (value,) = getattr(plan, name)(element)
    if value.ndim:
        raise plan.origin.explain(ValueError(f"`{name}_func` must return a scalar."), element)
    return int(value)


def _key(key: int) -> Element:
    return [np.array(key, np.int64)]


@stage(f"GroupByWindowDataset(input_dataset: variant, {_captures('key', 'reduce', 'window_size')})",
       key_func=FUNCTION, reduce_func=FUNCTION, window_size_func=FUNCTION)  # fmt: skip
class GroupByWindow(Stage):
    @staticmethod
    def prepare(plan: Plan) -> None:
        _bind_all(plan, "key", "reduce", "window_size")

    @staticmethod
    def cardinality(plan: Plan) -> int:
        return INFINITE if same_count(plan) == INFINITE else UNKNOWN

    def start(self) -> None:
        self.groups: dict[int, list[Element]] = {}
        self.sizes: dict[int, int] = {}
        self.inner = FINISHED

    def _full_group(self) -> int:
        for element in self.input:
            key = _scalar(self.plan, "key", element)
            if key not in self.sizes:
                size = _scalar(self.plan, "window_size", _key(key))
                if size <= 0:
                    raise self.plan.origin.explain(ValueError(f"Window size must be greater than zero: {size}."))
                self.sizes[key] = size
            self.groups.setdefault(key, []).append(element)
            if len(self.groups[key]) == self.sizes[key]:
                return key
        if not self.groups:
            raise StopIteration
        return min(self.groups)

    def __next__(self) -> Element:
        while (element := next(self.inner, None)) is None:
            self.inner, key = FINISHED, self._full_group()
            window = listed(self.plan.input_dataset.origin, self.groups.pop(key))
            self.inner = check_plan(self.plan.reduce([*_key(key), window])[0]).open(self.settings)
        return element


@stage(f"GroupByReducerDataset(input_dataset: variant, {_captures('key', 'init', 'reduce', 'finalize')})",
       metadata=False, key_func=FUNCTION, init_func=FUNCTION, reduce_func=FUNCTION, finalize_func=FUNCTION)  # fmt: skip
class GroupByReducer(Stage):
    @staticmethod
    def prepare(plan: Plan) -> None:
        _bind_all(plan, "key", "init", "reduce", "finalize")

    def start(self) -> None:
        self.states: dict[int, Element] = {}
        self.keys: list[int] | None = None

    def __next__(self) -> Element:
        plan = self.plan
        if self.keys is None:
            for element in self.input:
                key = _scalar(plan, "key", element)
                state = self.states[key] if key in self.states else plan.init(_key(key))
                self.states[key] = plan.reduce(_after(state, element))
            self.keys = sorted(self.states, reverse=True)
        if not self.keys:
            raise StopIteration
        return plan.finalize(self.states.pop(self.keys.pop()))

"""Stages that choose, reorder or combine whole elements."""

from __future__ import annotations

import collections
import itertools
import logging
import os
import pickle
import tempfile
import threading
import weakref
from typing import Any

from headrace._src.base import errors
from headrace._src.data import structure
from headrace._src.data.plan import (
    INFINITE,
    SHARD_HINT,
    UNKNOWN,
    Located,
    Plan,
    Settings,
    Stage,
    located,
    read_into,
    same_count,
    stage,
)
from headrace._src.data.randomness import Seeds
from headrace._src.data.stages.sources import listed
from headrace._src.data.structure import Element

FINISHED: Any = iter(())


@stage("OptionsDataset(input_dataset: variant)", typed="serialized_options output_types output_shapes")
class WithOptions(Stage):
    """The options travel in the plan's origin, so there is nothing to do for each element."""

    cardinality = staticmethod(same_count)

    def __new__(cls, plan: Plan, settings: Settings) -> Any:
        return plan.input_dataset.open(settings)


@stage("TakeDataset(input_dataset: variant, count: int64)")
class Take(Stage):
    @staticmethod
    def cardinality(plan: Plan) -> int:
        count = same_count(plan)
        if plan.count < 0 or count == UNKNOWN:
            return count
        return plan.count if count == INFINITE else min(count, plan.count)

    def start(self) -> None:
        self.left = self.plan.count

    def __next__(self) -> Element:
        if not self.left:
            self.input = FINISHED  # Frees its threads and files.
        element = next(self.input)
        self.left -= 1
        return element


@stage("SkipDataset(input_dataset: variant, count: int64)")
class Skip(Stage):
    @staticmethod
    def cardinality(plan: Plan) -> int:
        count = same_count(plan)
        return 0 if plan.count < 0 else count if count < 0 else max(0, count - plan.count)

    def start(self) -> None:
        self.left = self.plan.count
        if self.left < 0:
            self.input = FINISHED

    def __next__(self) -> Element:
        while self.left > 0:
            next(self.input)
            self.left -= 1
        return next(self.input)


@stage("RepeatDataset(input_dataset: variant, count: int64)")
class Repeat(Stage):
    @staticmethod
    def cardinality(plan: Plan) -> int:
        count = same_count(plan)
        if not count or not plan.count:
            return 0
        return INFINITE if plan.count < 0 else count if count < 0 else count * plan.count

    def start(self) -> None:
        self.left, self.is_empty = self.plan.count, True

    def __next__(self) -> Element:
        while self.left:
            try:
                element = next(self.input)
            except StopIteration:
                self.left = 0 if self.left < 0 and self.is_empty else self.left - 1
                self.input = self.plan.input_dataset.open(self.settings) if self.left else FINISHED
                self.is_empty = True
            else:
                self.is_empty = False
                return element
        raise StopIteration

    def read_into(self, elements: list[Element], count: int) -> None:
        goal = len(elements) + count
        while len(elements) < goal and (element := next(self, None)) is not None:
            elements.append(element)
            read_into(elements, self.input, goal - len(elements))


@stage("ShardDataset(input_dataset: variant, num_shards: int64, index: int64)", require_non_empty=False)
class Shard(Stage):
    @staticmethod
    def prepare(plan: Plan) -> None:
        if plan.num_shards == SHARD_HINT:
            return
        if plan.num_shards <= 0:
            raise ValueError(f"`num_shards` must be greater than zero, but is {plan.num_shards}.")
        if not 0 <= plan.index < plan.num_shards:
            raise ValueError(f"Index must be between 0 and {plan.num_shards - 1}, but is {plan.index}.")

    @staticmethod
    def cardinality(plan: Plan) -> int:
        count = UNKNOWN if plan.num_shards == SHARD_HINT else same_count(plan)
        return count if count < 0 else len(range(plan.index, count, plan.num_shards))

    def start(self) -> None:
        if self.plan.num_shards == SHARD_HINT:
            raise errors.FailedPreconditionError.of(
                "SHARD_HINT is only for a dataset that a strategy distributes, with AutoShardPolicy.HINT."
            )
        self.position = -1

    def __next__(self) -> Element:
        while True:
            self.position += 1
            element = next(self.input)
            if self.position % self.plan.num_shards == self.plan.index:
                return element


@stage("ConcatenateDataset(input_dataset: variant, another_dataset: variant)")
class Concatenate(Stage):
    @staticmethod
    def cardinality(plan: Plan) -> int:
        counts = same_count(plan), plan.another_dataset.count_of_elements
        return INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else sum(counts)

    def start(self) -> None:
        self.is_first = True

    def __next__(self) -> Element:
        if self.is_first:
            try:
                return next(self.input)
            except StopIteration:
                self.input, self.is_first = self.plan.another_dataset.open(self.settings), False
        return next(self.input)


@stage("ZipDataset(input_datasets: N*variant)")
class Zip(Stage):
    @staticmethod
    def cardinality(plan: Plan) -> int:
        counts = [each.count_of_elements for each in plan.input_datasets]
        return min((count for count in counts if count != INFINITE), default=INFINITE)

    def start(self) -> None:
        self.inputs = [each.open(self.settings) for each in self.plan.input_datasets]

    def __next__(self) -> Element:
        element: list[Any] = []
        failure = place = None
        for each in self.inputs:
            try:
                part = next(each)
            except errors.OpError as error:  # The others still advance, so that they stay aligned.
                failure = failure or error
            except StopIteration:
                self.inputs = [FINISHED]
                if failure is None:
                    raise
                break
            else:
                element += part
                if type(part) is Located:
                    place = part.place if place is None else [place, part.place]
        if failure is not None:
            raise failure
        return element if place is None else located(element, place)


@stage("ShuffleDataset(input_dataset: variant, buffer_size: int64, seed: int64, seed2: int64)",
       reshuffle_each_iteration=True)  # fmt: skip
class Shuffle(Stage):
    """The buffer is a ring: `buffer[head]` is its oldest slot, and `held` slots are in use."""

    cardinality = staticmethod(same_count)

    @staticmethod
    def prepare(plan: Plan) -> None:
        if plan.buffer_size <= 0 and plan.buffer_size != UNKNOWN:
            raise ValueError(f"buffer_size must be greater than zero or UNKNOWN_CARDINALITY: {plan.buffer_size}.")
        plan.seeds = Seeds(plan.seed, plan.seed2, plan.reshuffle_each_iteration)

    def start(self) -> None:
        self.words = self.plan.seeds.stream()
        self.buffer: list[Any] = []
        self.head = self.held = 0
        self.capacity = self.plan.buffer_size

    def __next__(self) -> Element:
        buffer, head = self.buffer, self.head
        try:
            while self.held != self.capacity and self.input is not FINISHED:
                if len(buffer) == self.capacity:
                    buffer[head - 1] = next(self.input)
                else:
                    buffer.append(next(self.input))
                self.held += 1
        except StopIteration:
            self.input = FINISHED
        if not self.held:
            raise StopIteration
        index = (head + self.words.draw() % self.held) % len(buffer)
        element, buffer[index] = buffer[index], buffer[head]
        buffer[head] = None
        self.head, self.held = (head + 1) % len(buffer), self.held - 1
        return element

    def read_into(self, elements: list[Element], count: int) -> None:
        """While the input lasts, each element that comes in fills the ring and sends one out."""
        goal, buffer, size = len(elements) + count, self.buffer, self.capacity
        if len(buffer) == size == self.held + 1:
            arrivals: list[Element] = []
            try:
                read_into(arrivals, self.input, count)
            finally:
                head = self.head
                for arrival, word in zip(arrivals, self.words.draw_many(len(arrivals))):
                    buffer[head - 1], index = arrival, (head + word) % size
                    elements.append(buffer[index])
                    buffer[index], buffer[head] = buffer[head], None
                    head = (head + 1) % size
                self.head = head
            if len(arrivals) < count:
                self.input = FINISHED
        elements.extend(itertools.islice(self, goal - len(elements)))


class _Spill:
    """A list of elements in a nameless file, which no other process can open and which goes with this object."""

    def __init__(self, folder: str) -> None:
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.offsets, self.lock = [0], threading.Lock()
        weakref.finalize(self, self.file.close)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def append(self, element: Element) -> None:
        pickle.dump(element, self.file, pickle.HIGHEST_PROTOCOL)
        self.offsets.append(self.file.tell())

    def __getitem__(self, index: int) -> Element:
        with self.lock:
            self.file.seek(self.offsets[index])
            return pickle.load(self.file)


@stage("CacheDataset(input_dataset: variant, filename: string)")
class Cache(Stage):
    """Only a pass that reaches the end fills the cache."""

    cardinality = staticmethod(same_count)

    @staticmethod
    def prepare(plan: Plan) -> None:
        plan.filled = None

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self.plan, self.settings, self.position = plan, settings, 0
        self.elements: Any = plan.filled
        self.input = plan.input_dataset.open(settings) if plan.filled is None else None

    def _store(self) -> Any:
        if not self.plan.filename:
            return []
        folder = os.path.dirname(os.fsdecode(self.plan.filename)) or "."
        try:
            return _Spill(folder)
        except OSError as error:
            self.input, self.elements = None, []
            missing = errors.NotFoundError.of(f"Cannot write the cache in {folder}: {error.strerror}.")
            raise self.plan.origin.explain(missing) from None

    def __next__(self) -> Element:
        if self.input is None:
            if self.position == len(self.elements):
                raise StopIteration
            self.position += 1
            return self.elements[self.position - 1]
        if self.elements is None:
            self.elements = self._store()
        try:
            element = next(self.input)
        except StopIteration:
            self.plan.filled, self.input = self.elements, None
            raise
        self.elements.append(element)
        self.position += 1
        if self.position == self.plan.count_of_elements:
            self.plan.filled = self.elements
        return element


@stage("UniqueDataset(input_dataset: variant)")
class Unique(Stage):
    def start(self) -> None:
        self.seen: set[Any] = set()

    def __next__(self) -> Element:
        for element in self.input:
            key = element[0].shape, *element[0].ravel().tolist()
            if key not in self.seen:
                self.seen.add(key)
                return element
        raise StopIteration


@stage("IgnoreErrorsDataset(input_dataset: variant)", metadata=False, log_warning=False)
class IgnoreErrors(Stage):
    def __next__(self) -> Element:
        while True:
            try:
                return next(self.input)
            except errors.OpError as error:
                if self.plan.log_warning:
                    logging.getLogger("tensorflow").warning("Ignoring an element that failed: %s", error)


@stage("AssertCardinalityDataset(input_dataset: variant, cardinality: int64)", metadata=False)
class AssertCardinality(Stage):
    @staticmethod
    def cardinality(plan: Plan) -> int:
        return plan.cardinality

    def start(self) -> None:
        self.position = 0

    def __next__(self) -> Element:
        if self.input is FINISHED:
            raise StopIteration
        expected, element = self.plan.cardinality, next(self.input, None)
        if (element is None) != (self.position == expected) and expected != UNKNOWN:
            self.input = FINISHED
            found = f"only {self.position}" if element is None else f"at least {self.position + 1}"
            wanted = "an infinite number of" if expected == INFINITE else expected
            message = f"The input dataset was expected to contain {wanted} elements but contained {found}."
            raise self.plan.origin.explain(errors.FailedPreconditionError.of(message))
        if element is None:
            raise StopIteration
        self.position += 1
        return element


@stage("DirectedInterleaveDataset(selector_input_dataset: variant, data_input_datasets: N*variant)",
       metadata=False, stop_on_empty_dataset=False)  # fmt: skip
class Directed(Stage):
    @staticmethod
    def cardinality(plan: Plan) -> int:
        counts = {each.count_of_elements for each in (plan.selector_input_dataset, *plan.data_input_datasets)}
        return INFINITE if counts == {INFINITE} else UNKNOWN

    def start(self) -> None:
        self.input = self.plan.selector_input_dataset.open(self.settings)
        self.inputs = [each.open(self.settings) for each in self.plan.data_input_datasets]

    def __next__(self) -> Element:
        for (selector,) in self.input:
            index = int(selector)
            if not 0 <= index < len(self.inputs):
                raise self.plan.origin.explain(ValueError(f"Cannot choose dataset {index} of {len(self.inputs)}."))
            try:
                return next(self.inputs[index])
            except StopIteration:
                self.inputs[index] = FINISHED
                if self.plan.stop_on_empty_dataset or all(each is FINISHED for each in self.inputs):
                    break
        self.input = FINISHED
        raise StopIteration


@stage("WindowDataset(input_dataset: variant, size: int64, shift: int64, stride: int64, drop_remainder: bool)",
       positive="size shift stride")  # fmt: skip
class Window(Stage):
    @staticmethod
    def prepare(plan: Plan) -> None:
        plan.extent = (plan.size - 1) * plan.stride + 1
        plan.spans = [span for _, span in structure.spans(plan.input_dataset.origin.spec)]

    @staticmethod
    def cardinality(plan: Plan) -> int:
        count = same_count(plan)
        return count if count < 0 else len(range(0, count - (plan.extent - 1) * plan.drop_remainder, plan.shift))

    def start(self) -> None:
        self.buffer: collections.deque[Element] = collections.deque()
        self.to_skip = 0

    def __next__(self) -> Element:
        plan, buffer = self.plan, self.buffer
        while len(buffer) < plan.extent and (element := next(self.input, None)) is not None:
            if self.to_skip:
                self.to_skip -= 1
            else:
                buffer.append(element)
        if not buffer or plan.drop_remainder and len(buffer) < plan.extent:
            raise StopIteration
        window = list(buffer)[:: plan.stride]
        self.to_skip = max(0, plan.shift - len(buffer))
        for _ in range(plan.shift - self.to_skip):
            buffer.popleft()
        return [listed(plan.origin, [element[span] for element in window]) for span in plan.spans]

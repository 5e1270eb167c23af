"""The ops through which threads wait for each other: queues and mutexes."""

from __future__ import annotations

import collections
import random
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace._src.base import deadlines, errors, forks
from headrace._src.base.tensor_shape import compatible
from headrace._src.core.registry import DTypes, Shapes, op
from headrace._src.core.tensor import Opaque
from headrace._src.ops import shapes as rules
from headrace._src.prims import Array


class Queue(Opaque):
    """Tuples of arrays, first in and first out. A negative capacity is no limit."""

    def __init__(self, component_types: DTypes, shapes: Shapes, capacity: int, **_: Any) -> None:
        self.types, self.shapes, self.capacity = component_types, shapes, capacity
        self.items: collections.deque[list[Array]] = collections.deque()
        self.changed = threading.Condition(forks.lock())
        self.taking = forks.lock()  # One taker at a time, so that a batch is consecutive elements.
        self.closed = self.cancelled = False
        self.putting = 0

    def _wait(self, ready: Callable[[], Any], timeout_ms: int) -> None:
        if not deadlines.wait_for(self.changed, ready, None if timeout_ms < 0 else timeout_ms / 1000):
            raise errors.DeadlineExceededError.of("Timed out waiting for the queue.")

    def put(self, rows: list[list[Array]], timeout_ms: int) -> None:
        for row in rows[:1]:
            if [x.dtype for x in row] != [dtype.numpy for dtype in self.types]:
                raise ValueError(f"The queue holds {list(self.types)}, but got {[x.dtype.name for x in row]}")
            for index, (x, shape) in enumerate(zip(row, self.shapes)):
                if not compatible(x.shape, shape):
                    wanted, got = rules.show(shape), rules.show(x.shape)
                    raise ValueError(f"Shape mismatch in tuple component {index}. Expected {wanted}, got {got}")
        with self.changed:
            if self.closed:
                raise errors.CancelledError.of("The queue is closed.")
            self.putting += 1
            try:
                for row in rows:
                    self._wait(lambda: self.cancelled or not 0 <= self.capacity <= len(self.items), timeout_ms)
                    if self.cancelled:
                        raise errors.CancelledError.of("The enqueue was cancelled.")
                    self.items.append(row)
                    self.changed.notify_all()
            finally:
                self.putting -= 1
                self.changed.notify_all()

    def _spare(self) -> int:
        """How many elements may be taken now."""
        return len(self.items)

    def _pop(self) -> list[Array]:
        return self.items.popleft()

    def _stack(self, column: Sequence[Array]) -> Array:
        return np.stack(column)

    def take(self, count: int, partial: bool, timeout_ms: int) -> list[list[Array]]:
        rows: list[list[Array]] = []
        with deadlines.holding(self.taking), self.changed:
            try:
                while len(rows) < count:
                    self._wait(lambda: self._spare() > 0 or self.closed and not self.putting, timeout_ms)
                    if not self.items and partial and rows:
                        break
                    if not self.items:
                        raise errors.OutOfRangeError.of(
                            f"The queue is closed and has insufficient elements (requested {count}, current size "
                            f"{len(rows)})"
                        )
                    rows.append(self._pop())
                    self.changed.notify_all()
            except BaseException:
                self.items.extendleft(reversed(rows))
                raise
        return rows

    def take_batch(self, count: Array, partial: bool, timeout_ms: int) -> list[Array]:
        if count < 0 or len(self.shapes) != len(self.types):
            raise ValueError("Dequeuing many needs a count that is not negative, and a queue made with `shapes`")
        rows = self.take(int(count), partial, timeout_ms)
        if not rows:
            return [np.empty([x or 0 for x in (0, *shape)], t.numpy) for shape, t in zip(self.shapes, self.types)]
        return [self._stack(column) for column in zip(*rows)]


class PaddingQueue(Queue):
    """A batch's elements are padded with zeros, or empty strings, to the largest of them."""

    def _stack(self, column: Sequence[Array]) -> Array:
        sizes = map(max, zip(*(x.shape for x in column)))
        batch = np.full((len(column), *sizes), b"" if column[0].dtype.hasobject else 0, column[0].dtype)
        for row, x in enumerate(column):
            batch[(slice(row, row + 1), *map(slice, x.shape))] = x
        return batch


class ShuffleQueue(Queue):
    """Gives elements in random order, and until it is closed holds back `min_after_dequeue` of them."""

    def __init__(self, min_after_dequeue: int, seed: int, seed2: int, **attrs: Any) -> None:
        super().__init__(**attrs)
        self.held, self.random = min_after_dequeue, random.Random(f"{seed} {seed2}" if seed or seed2 else None)

    def _spare(self) -> int:
        return len(self.items) - (0 if self.closed else self.held)

    def _pop(self) -> list[Array]:
        self.items.rotate(self.random.randrange(len(self.items)))
        return self.items.popleft()


def _components(*_: Any, component_types: DTypes, **__: Any) -> list[None]:
    return [None] * len(component_types)


_HOST: dict[str, Any] = {"host": True, "stateful": True, "gradient": False}


@op("FIFOQueueV2() -> handle: resource", shape=rules.scalar, state=Queue, **_HOST)
def fifo_queue(
    *, component_types: DTypes, shapes: Shapes = (), capacity: int = -1, container: str = "", shared_name: str = "",
    _state: Queue,
) -> Queue:  # fmt: skip
    return _state


op("PaddingFIFOQueueV2() -> handle: resource", shape=rules.scalar, state=PaddingQueue, **_HOST)(fifo_queue.body)


@op("RandomShuffleQueueV2() -> handle: resource", shape=rules.scalar, state=ShuffleQueue, **_HOST)
def random_shuffle_queue(
    *, component_types: DTypes, shapes: Shapes = (), capacity: int = -1, min_after_dequeue: int = 0, seed: int = 0,
    seed2: int = 0, container: str = "", shared_name: str = "", _state: Queue,
) -> Queue:  # fmt: skip
    return _state


@op("QueueEnqueueV2(handle: resource, components: *Tcomponents)", shape=rules.nothing, **_HOST)
def enqueue(handle: Queue, components: list[Array], *, timeout_ms: int = -1) -> None:
    handle.put([components], timeout_ms)


@op("QueueEnqueueManyV2(handle: resource, components: *Tcomponents)", shape=rules.nothing, **_HOST)
def enqueue_many(handle: Queue, components: list[Array], *, timeout_ms: int = -1) -> None:
    if len({x.shape[:1] for x in components}) != 1 or not components[0].ndim:
        raise ValueError("All components must have the same size in dimension 0")
    handle.put([[x[index, ...] for x in components] for index in range(len(components[0]))], timeout_ms)


@op("QueueDequeueV2(handle: resource) -> components: *component_types", shape=_components, **_HOST)
def dequeue(handle: Queue, *, component_types: DTypes, timeout_ms: int = -1) -> list[Array]:
    return handle.take(1, False, timeout_ms)[0]


@op("QueueDequeueManyV2(handle: resource, n: int32) -> components: *component_types", shape=_components, **_HOST)
def dequeue_many(handle: Queue, n: Array, *, component_types: DTypes, timeout_ms: int = -1) -> list[Array]:
    return handle.take_batch(n, False, timeout_ms)


@op("QueueDequeueUpToV2(handle: resource, n: int32) -> components: *component_types", shape=_components, **_HOST)
def dequeue_up_to(handle: Queue, n: Array, *, component_types: DTypes, timeout_ms: int = -1) -> list[Array]:
    return handle.take_batch(n, True, timeout_ms)


@op("QueueCloseV2(handle: resource)", shape=rules.nothing, **_HOST)
def close(handle: Queue, *, cancel_pending_enqueues: bool = False) -> None:
    with handle.changed:
        handle.closed, handle.cancelled = True, handle.cancelled or cancel_pending_enqueues
        handle.changed.notify_all()


@op("QueueIsClosedV2(handle: resource) -> is_closed: bool", shape=rules.scalar, **_HOST)
def is_closed(handle: Queue) -> Array:
    return np.bool_(handle.closed)


@op("QueueSizeV2(handle: resource) -> size: int32", shape=rules.scalar, **_HOST)
def size(handle: Queue) -> Array:
    return np.int32(len(handle.items))


class Mutex(Opaque):
    """`holder` is the thread that has the lock, and the id of its ticket."""

    def __init__(self, **_: Any) -> None:
        self.changed = threading.Condition(forks.lock())
        self.holder: tuple[int, int] | None = None


class Ticket(Opaque):
    """A hold on a mutex. Dropping it lets go, so a run that fails midway does not keep the lock."""

    def __init__(self, mutex: Mutex) -> None:
        self.mutex, thread = mutex, threading.get_ident()
        with mutex.changed:  # This thread's earlier ticket can only be one that a traceback keeps alive.
            deadlines.wait_for(mutex.changed, lambda: mutex.holder is None or mutex.holder[0] == thread)
            mutex.holder = thread, id(self)

    def release(self) -> None:
        with self.mutex.changed:
            if self.mutex.holder and self.mutex.holder[1] == id(self):
                self.mutex.holder = None
                self.mutex.changed.notify()

    __del__ = release


@op("MutexV2() -> resource: resource", shape=rules.scalar, state=Mutex, **_HOST)
def mutex(*, container: str = "", shared_name: str = "", _state: Mutex) -> Mutex:
    return _state


@op("MutexLock(mutex: resource) -> mutex_lock: variant", shape=rules.scalar, **_HOST)
def mutex_lock(mutex: Mutex) -> Ticket:
    return Ticket(mutex)


@op("ConsumeMutexLock(mutex_lock: variant)", shape=rules.nothing, **_HOST)
def consume_mutex_lock(mutex_lock: Ticket) -> None:
    mutex_lock.release()

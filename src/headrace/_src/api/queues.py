"""tf.queue and tf.CriticalSection, for programs with several threads."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from headrace._src.base import nest
from headrace._src.base.dtypes import as_dtype
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import raw
from headrace._src.core.static import static_value
from headrace._src.ops.random.streams import get_seed
from headrace._src.tracing.scopes import init_scope


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def _unshared(shared_name: str | None) -> None:
    if shared_name:
        raise NotImplementedError("`shared_name` is not supported: share the object itself.")


class QueueBase:
    """Elements are tuples of tensors, or dicts if the queue has `names`. Calls wait for room or for elements."""

    def __init__(self, dtypes: Any, shapes: Any, names: Any, queue_ref: Any) -> None:
        if any(each is not None and len(each) != len(dtypes) for each in (shapes, names)):
            raise ValueError("Queue shapes and names must have the same length as dtypes.")
        self.dtypes, self.names, self.queue_ref, self.name = dtypes, names, queue_ref, None
        self.shapes = [TensorShape(shape) for shape in shapes or [None] * len(dtypes)]

    def _components(self, vals: Any, batched: bool) -> list[Any]:
        if isinstance(vals, dict) != bool(self.names):
            raise ValueError("A queue with `names` takes a dictionary, and one without takes a list of tensors.")
        if self.names and set(vals) != set(self.names):
            raise ValueError(f"Keys in the dictionary to enqueue, {sorted(vals)}, are not the names {self.names}.")
        values = [vals[name] for name in self.names] if self.names else _listed(vals)
        tensors = [convert_to_tensor(value, dtype) for value, dtype in zip(values, self.dtypes)]
        if len(values) != len(self.dtypes):
            raise ValueError(f"An element of this queue has {len(self.dtypes)} components, but got {len(values)}.")
        for tensor, shape in zip(tensors, self.shapes):
            shape.assert_is_compatible_with(tensor.shape.with_rank_at_least(1)[1:] if batched else tensor.shape)
        return tensors

    def _element(self, tensors: list[Any], leading: list[int | None]) -> Any:
        for tensor, shape in zip(tensors, self.shapes):
            tensor.set_shape(leading + shape)
        return dict(zip(self.names, tensors)) if self.names else tensors[0] if len(tensors) == 1 else tensors

    def enqueue(self, vals: Any, name: str | None = None) -> Any:
        """Adds one element."""
        return raw.QueueEnqueueV2(self.queue_ref, self._components(vals, False), name=name)

    def enqueue_many(self, vals: Any, name: str | None = None) -> Any:
        """Adds an element for each row of the components."""
        return raw.QueueEnqueueManyV2(self.queue_ref, self._components(vals, True), name=name)

    def dequeue(self, name: str | None = None) -> Any:
        """Removes the oldest element, or raises OutOfRangeError if the queue is closed and empty."""
        return self._element(raw.QueueDequeueV2(self.queue_ref, self.dtypes, name=name), [])

    def dequeue_many(self, n: Any, name: str | None = None) -> Any:
        """Removes `n` elements, and stacks them."""
        count = static_value(n := convert_to_tensor(n, "int32"))
        tensors = raw.QueueDequeueManyV2(self.queue_ref, n, self.dtypes, name=name)
        return self._element(tensors, [None if count is None else int(count)])

    def dequeue_up_to(self, n: Any, name: str | None = None) -> Any:
        """Like `dequeue_many`, but a closed queue gives what it has left."""
        return self._element(raw.QueueDequeueUpToV2(self.queue_ref, n, self.dtypes, name=name), [None])

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> Any:
        """Refuses any more elements."""
        return raw.QueueCloseV2(self.queue_ref, cancel_pending_enqueues, name=name)

    def is_closed(self, name: str | None = None) -> Any:
        return raw.QueueIsClosedV2(self.queue_ref, name=name)

    def size(self, name: str | None = None) -> Any:
        return raw.QueueSizeV2(self.queue_ref, name=name)


def _parts(op: str, dtypes: Any, shapes: Any, names: Any, shared_name: Any, *attrs: Any, name: str) -> tuple[Any, ...]:
    """Makes a queue's handle, and returns the arguments of QueueBase."""
    _unshared(shared_name)
    dtypes = list(map(as_dtype, _listed(dtypes)))
    if shapes is not None:
        one = isinstance(shapes, TensorShape) or all(size is None or isinstance(size, int) for size in shapes)
        shapes = list(map(TensorShape, [shapes] if one else shapes))
        if not all(x.rank is not None if op.startswith("Padding") else x.is_fully_defined() for x in shapes):
            raise ValueError(f"All shapes must be fully defined, or for a padding queue have a rank: {shapes}")
    with init_scope():
        handle = getattr(raw, op)(dtypes, shapes or (), *attrs, name=name)
    return dtypes, shapes, None if names is None else _listed(names), handle


class FIFOQueue(QueueBase):
    """A queue that gives elements back in the order they came."""

    def __init__(
        self, capacity: int, dtypes: Any, shapes: Any = None, names: Any = None, shared_name: str | None = None,
        name: str = "fifo_queue",
    ) -> None:  # fmt: skip
        super().__init__(*_parts("FIFOQueueV2", dtypes, shapes, names, shared_name, capacity, name=name))


class PaddingFIFOQueue(QueueBase):
    """A FIFOQueue whose elements may differ in size. `dequeue_many` pads them."""

    def __init__(
        self, capacity: int, dtypes: Any, shapes: Any, names: Any = None, shared_name: str | None = None,
        name: str = "padding_fifo_queue",
    ) -> None:  # fmt: skip
        super().__init__(*_parts("PaddingFIFOQueueV2", dtypes, shapes, names, shared_name, capacity, name=name))


class RandomShuffleQueue(QueueBase):
    """A queue that gives elements in random order, and until it is closed holds back `min_after_dequeue`."""

    def __init__(
        self, capacity: int, min_after_dequeue: int, dtypes: Any, shapes: Any = None, names: Any = None,
        seed: int | None = None, shared_name: str | None = None, name: str = "random_shuffle_queue",
    ) -> None:  # fmt: skip
        if not min_after_dequeue >= 0 or 0 <= capacity <= min_after_dequeue:
            raise ValueError(f"min_after_dequeue must be in [0, capacity), but is {min_after_dequeue}.")
        attrs = capacity, min_after_dequeue, *get_seed(seed)
        super().__init__(*_parts("RandomShuffleQueueV2", dtypes, shapes, names, shared_name, *attrs, name=name))


class CriticalSection:
    """Runs functions one at a time, whichever threads call them, eagerly or in a tf.function."""

    def __init__(
        self, name: str | None = None, shared_name: str | None = None, critical_section_def: Any = None,
        import_scope: Any = None,
    ) -> None:  # fmt: skip
        _unshared(shared_name)
        if critical_section_def is not None:
            raise ValueError("Argument `critical_section_def` is not supported.")
        self.name, self._inside = name or "CriticalSection", threading.local()
        with init_scope():
            self._handle = raw.MutexV2()

    def execute(self, fn: Callable[[], Any], exclusive_resource_access: bool = True, name: str | None = None) -> Any:
        """Returns `fn()`, whose effects no other `execute` of this section overlaps."""
        if getattr(self._inside, "active", False):
            raise ValueError("Attempting to lock a CriticalSection in which we are already running would deadlock.")
        ticket = raw.MutexLock(self._handle, name=name)
        self._inside.active = True
        try:
            read = lambda x: x.read_value() if hasattr(x, "read_value") else x
            return nest.map_structure(read, fn())
        finally:
            self._inside.active = False
            raw.ConsumeMutexLock(ticket)

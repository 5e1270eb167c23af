"""TensorFlow 1's input pipelines: queues that threads fill, and readers that take file names from one."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from headrace._src.base import dtypes, files
from headrace._src.core.conversion import convert_to_tensor
from headrace._src.core.registry import op, raw
from headrace._src.core.state import state
from headrace._src.core.tensor import Opaque
from headrace._src.ops import shapes as rules
from headrace._src.ops.queues import Queue
from headrace._src.storage.lines import read_lines
from headrace._src.storage.tfrecord import TFRecordOptions, read_records
from headrace._src.tracing.variable import Variable
from headrace._src.v1.graphs import GraphKeys, name_scope
from headrace._src.v1.mirror import tf
from headrace._src.v1.queue_runners import QueueRunner, add_queue_runner

_HOST: dict[str, Any] = {"host": True, "stateful": True, "gradient": False}


def _local(value: Any, name: str | None, **options: Any) -> Variable:
    return Variable(value, False, name=name, collections=[GraphKeys.LOCAL_VARIABLES], **options)


def _filled(queue: Any, tensors: Any, many: bool, threads: int = 1, cancel_op: Any = None) -> Any:
    if state.graph is None:
        raise RuntimeError("Input pipelines based on queues need a graph. In eager code, use `tf.data`.")
    enqueue = queue.enqueue_many(tensors) if many else queue.enqueue(tensors)
    add_queue_runner(QueueRunner(queue, [enqueue] * threads, cancel_op=cancel_op))
    return queue


def match_filenames_once(pattern: Any, name: str | None = None) -> Any:
    """A local variable that holds the names of the files that match."""
    return _local(tf.io.matching_files(pattern), name or "matching_filenames", validate_shape=False)


def limit_epochs(tensor: Any, num_epochs: int | None = None, name: str | None = None) -> Any:
    """Gives `tensor` so many times, and then raises OutOfRangeError. A local variable keeps the count."""
    if num_epochs is None:
        return tensor
    if num_epochs <= 0:
        raise ValueError(f"num_epochs must be > 0 not {num_epochs}.")
    with name_scope(name, "limit_epochs"):
        count = _local(np.int64(0), "epochs").count_up_to(num_epochs)
        with tf.control_dependencies([count]):
            return tf.identity(tensor)


def input_producer(
    input_tensor: Any, element_shape: Any = None, num_epochs: Any = None, shuffle: bool = True, seed: Any = None,
    capacity: int = 32, shared_name: Any = None, summary_name: Any = None, name: Any = None, cancel_op: Any = None,
) -> Any:  # fmt: skip
    """A queue that a thread keeps filling with the rows of a tensor."""
    with name_scope(name, "input_producer"):
        rows = convert_to_tensor(input_tensor)
        queue = tf.queue.FIFOQueue(
            capacity, [rows.dtype], [rows.shape[1:].merge_with(element_shape)], None, shared_name
        )
        with tf.control_dependencies(
            [tf.debugging.assert_positive(tf.shape(rows)[0], "There are no rows to produce.")]
        ):
            rows = tf.random.shuffle(rows, seed) if shuffle else tf.identity(rows)
        return _filled(queue, [limit_epochs(rows, num_epochs)], True, cancel_op=cancel_op)


def string_input_producer(
    string_tensor: Any, num_epochs: Any = None, shuffle: bool = True, seed: Any = None, capacity: int = 32,
    shared_name: Any = None, name: Any = None, cancel_op: Any = None,
) -> Any:  # fmt: skip
    """A queue of strings, which are usually the names of files."""
    strings = convert_to_tensor(string_tensor, dtypes.string)
    return input_producer(strings, [], num_epochs, shuffle, seed, capacity, shared_name, None, name, cancel_op)


def range_input_producer(
    limit: Any, num_epochs: Any = None, shuffle: bool = True, seed: Any = None, capacity: int = 32,
    shared_name: Any = None, name: Any = None,
) -> Any:  # fmt: skip
    """A queue of the integers below `limit`."""
    return input_producer(tf.range(limit), [], num_epochs, shuffle, seed, capacity, shared_name, None, name)


def slice_input_producer(
    tensor_list: Any, num_epochs: Any = None, shuffle: bool = True, seed: Any = None, capacity: int = 32,
    shared_name: Any = None, name: Any = None,
) -> list[Any]:  # fmt: skip
    """The same row of each tensor, which is another at each run."""
    tensors = list(map(convert_to_tensor, tensor_list))
    if not tensors:
        raise ValueError("Expected at least one tensor in slice_input_producer().")
    rows = range_input_producer(tf.shape(tensors[0])[0], num_epochs, shuffle, seed, capacity, shared_name, name)
    row = rows.dequeue()
    return [tf.gather(tensor, row) for tensor in tensors]


def _batches(make: Any, tensors: Any, size: Any, threads: int, many: bool, shapes: Any, smaller: bool) -> Any:
    keys = sorted(tensors) if isinstance(tensors, dict) else None
    parts = [convert_to_tensor(x) for x in (tensors if keys is None else map(tensors.get, keys))]
    queue = make([x.dtype for x in parts], shapes or [x.shape[int(many) :] for x in parts])
    batch = (queue.dequeue_up_to if smaller else queue.dequeue_many)(size)
    _filled(queue, parts, many, threads)
    return batch if keys is None else dict(zip(keys, tf.nest.flatten(batch)))


def batch(
    tensors: Any, batch_size: Any, num_threads: int = 1, capacity: int = 32, enqueue_many: bool = False,
    shapes: Any = None, dynamic_pad: bool = False, allow_smaller_final_batch: bool = False, shared_name: Any = None,
    name: Any = None,
) -> Any:  # fmt: skip
    """Batches of the values that `tensors` take as threads keep computing them."""
    kind = tf.queue.PaddingFIFOQueue if dynamic_pad else tf.queue.FIFOQueue
    make = functools.partial(kind, capacity, shared_name=shared_name)
    with name_scope(name, "batch"):
        return _batches(make, tensors, batch_size, num_threads, enqueue_many, shapes, allow_smaller_final_batch)


def shuffle_batch(
    tensors: Any, batch_size: Any, capacity: int, min_after_dequeue: int, num_threads: int = 1, seed: Any = None,
    enqueue_many: bool = False, shapes: Any = None, allow_smaller_final_batch: bool = False, shared_name: Any = None,
    name: Any = None,
) -> Any:  # fmt: skip
    """Like `batch`, but each value is drawn from among at least `min_after_dequeue` others."""
    make = functools.partial(
        tf.queue.RandomShuffleQueue, capacity, min_after_dequeue, seed=seed, shared_name=shared_name
    )
    with name_scope(name, "shuffle_batch"):
        return _batches(make, tensors, batch_size, num_threads, enqueue_many, shapes, allow_smaller_final_batch)


class _Place(Opaque):
    """A reader's place. `open` yields the keys and values of a file."""

    def __init__(self, open: Callable[[str], Iterator[tuple[str, bytes]]]) -> None:
        self.open, self.lock = open, threading.Lock()
        self.records: Iterator[tuple[str, bytes]] = iter(())


def _lines(path: str, skip_header_lines: int, **_: Any) -> Iterator[tuple[str, bytes]]:
    numbered = enumerate(read_lines(path, ""), 1)
    return ((f"{path}:{number}", line) for number, line in numbered if number > skip_header_lines)


def _records(path: str, compression_type: str, **_: Any) -> Iterator[tuple[str, bytes]]:
    offset = 0
    for record in read_records(path, compression_type):
        yield f"{path}:{offset}", record
        offset += len(record) + 16  # Its length and two checksums.


def _whole(path: str, **_: Any) -> Iterator[tuple[str, bytes]]:
    yield path, files.read_bytes(path)


def _reader(name: str, read: Any) -> Any:
    make = lambda **attrs: _Place(functools.partial(read, **attrs))
    return op(f"{name}() -> reader_handle: resource", shape=rules.scalar, state=make, **_HOST)


@_reader("TextLineReaderV2", _lines)
def _line_reader(*, skip_header_lines: int = 0, container: str = "", shared_name: str = "", _state: _Place) -> _Place:
    return _state


@_reader("TFRecordReaderV2", _records)
def _record_reader(*, container: str = "", shared_name: str = "", compression_type: str = "", _state: _Place) -> _Place:
    return _state


@_reader("WholeFileReaderV2", _whole)
def _file_reader(*, container: str = "", shared_name: str = "", _state: _Place) -> _Place:
    return _state


@op(
    "ReaderReadV2(reader_handle: resource, queue_handle: resource) -> key: string, value: string",
    shape=lambda *_: [(), ()],
    **_HOST,
)
def _read(reader_handle: _Place, queue_handle: Queue) -> tuple[bytes, bytes]:
    with reader_handle.lock:
        while (found := next(reader_handle.records, None)) is None:
            ((path,),) = queue_handle.take(1, False, -1)
            reader_handle.records = reader_handle.open(path.item().decode())
    return found[0].encode(), found[1]


class ReaderBase:
    """Reads the files that a queue names, a record at each run."""

    def __init__(self, reader_ref: Any, supports_serialize: bool = False) -> None:
        if state.graph is None:
            raise RuntimeError("Readers need a graph. In eager code, use `tf.data`.")
        self.reader_ref, self.supports_serialize = reader_ref, supports_serialize

    def read(self, queue: Any, name: str | None = None) -> Any:
        """Returns the next record's key and value."""
        return raw.ReaderReadV2(self.reader_ref, getattr(queue, "queue_ref", queue), name=name)


class TextLineReader(ReaderBase):
    """Its records are lines."""

    def __init__(self, skip_header_lines: int | None = None, name: str | None = None) -> None:
        super().__init__(raw.TextLineReaderV2(skip_header_lines, name=name))


class TFRecordReader(ReaderBase):
    """Its records are those of TFRecord files."""

    def __init__(self, name: str | None = None, options: Any = None) -> None:
        compression = TFRecordOptions.get_compression_type_string(options)
        super().__init__(raw.TFRecordReaderV2(compression_type=compression, name=name))


class WholeFileReader(ReaderBase):
    """Its records are whole files."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(raw.WholeFileReaderV2(name=name))

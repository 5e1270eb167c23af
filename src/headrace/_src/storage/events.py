"""Event files, which TensorBoard reads: TFRecords of Event messages."""

from __future__ import annotations

import itertools
import os
import platform
import threading
import time
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from headrace._src.base import errors, files
from headrace._src.protos import summary as messages
from headrace._src.storage.tfrecord import TFRecordWriter, read_records

_serial = itertools.count()


class EventFile:
    """A new file in `logdir`. Each event reaches it at once, so a killed program loses none."""

    def __init__(self, logdir: Any, suffix: str = "") -> None:
        files.makedirs(logdir)
        name = f"events.out.tfevents.{int(time.time())}.{platform.node()}.{os.getpid()}.{next(_serial)}{suffix}"
        self._records, self._lock = TFRecordWriter(files.join(logdir, name)), threading.Lock()
        self.add(messages.Event(file_version="brain.Event:2", source_metadata={"writer": "headrace"}))

    def add(self, event: Any) -> None:
        event.wall_time = event.wall_time or time.time()
        with self._lock:
            self._records.write(event.SerializeToString())
            self._records.flush()

    def close(self) -> None:
        with self._lock:
            self._records.close()


def summary_iterator(path: Any) -> Iterator[Any]:
    """Yields the Events of a file."""
    path = os.fsdecode(path)
    for number, record in enumerate(read_records(path), 1):
        try:
            yield messages.Event.FromString(record)
        except DecodeError:
            raise errors.DataLossError.of(f"Record {number} of {path} is not an event.") from None

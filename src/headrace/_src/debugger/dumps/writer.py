"""The six files of a dump. Those of executions can keep only the latest events, until they are flushed."""

from __future__ import annotations

import atexit
import collections
import linecache
import os
import platform
import threading
import time
import uuid
from typing import Any

from headrace._src.api.compat import VERSION
from headrace._src.base import files
from headrace._src.base.source import Frame, Stack
from headrace._src.protos.debug_event import DebugEvent  # type: ignore[attr-defined]
from headrace._src.storage.tfrecord import TFRecordWriter

_FILES = {
    "debug_metadata": "metadata", "source_file": "source_files", "stack_frame_with_id": "stack_frames",
    "debugged_graph": "graphs", "graph_op_creation": "graphs", "debugged_device": "graphs",
    "execution": "execution", "graph_execution_trace": "graph_execution_traces",
}  # fmt: skip
_BUFFERED = ("execution", "graph_execution_traces")


def _text(text: str) -> str:
    """A message's strings must be UTF-8, which a path need not be."""
    return text.encode(errors="replace").decode()


class DebugEventsWriter:
    """What `enable_dump_debug_info` returns. Any thread may use it."""

    def __init__(self, dump_root: str) -> None:
        self.dump_root, self.circular_buffer_size = dump_root, 0
        self.lock, self._host, self._process = threading.RLock(), platform.node(), os.getpid()
        files.makedirs(dump_root)
        run = uuid.uuid4().hex[:8]
        self._prefix = files.join(dump_root, f"tfdbg_events.{int(time.time())}.{self._host}.{run}")
        # A reader starts once it sees the metadata, so that file is made last.
        names = reversed(dict.fromkeys(_FILES.values()))
        self._files = {name: TFRecordWriter(f"{self._prefix}.{name}") for name in names}
        self._latest: dict[str, collections.deque[bytes]] = {}
        self._sources: dict[str, int] = {}
        self._frames: dict[Frame, str] = {}
        self._devices: dict[str, int] = {}
        self.write("debug_metadata", tensorflow_version=VERSION, file_version="debug.Event:1", tfdbg_run_id=run)
        atexit.register(self.Close)

    @property
    def is_open(self) -> bool:
        """A forked child leaves its parent's files alone."""
        return bool(self._files) and os.getpid() == self._process

    @property
    def is_on_disk(self) -> bool:
        return files.exists(f"{self._prefix}.metadata")

    def resize(self, size: int) -> None:
        """From now on keeps the last `size` events of each kind of execution, or all if that is not positive."""
        with self.lock:
            self.FlushExecutionFiles()
            self.circular_buffer_size = size
            self._latest = {name: collections.deque(maxlen=size) for name in _BUFFERED if size > 0}

    def write(self, kind: str, /, **fields: Any) -> None:
        """Adds an event. `kind` is its field in a DebugEvent."""
        name, record = _FILES[kind], DebugEvent(wall_time=time.time(), **{kind: fields}).SerializeToString()
        with self.lock:
            if name in self._latest:
                self._latest[name].append(record)
            elif self.is_open:
                self._files[name].write(record)
                self._files[name].flush()

    def location(self, stack: Stack) -> dict[str, Any]:
        """A CodeLocation's fields. Each frame, and each source file, is written when it is first seen."""
        with self.lock:
            return {"host_name": self._host, "stack_frame_ids": [self._frame_id(frame) for frame in reversed(stack)]}

    def _frame_id(self, frame: Frame) -> str:
        if frame.file not in self._sources:
            path = os.path.abspath(frame.file) if os.path.exists(frame.file) else frame.file
            lines = [_text(line.rstrip("\n")) for line in linecache.getlines(frame.file)]
            self.write("source_file", file_path=_text(path), host_name=self._host, lines=lines)
            self._sources[frame.file] = len(self._sources)
        if frame not in self._frames:
            self._frames[frame] = str(uuid.uuid4())
            place = {"file_index": self._sources[frame.file], "line": frame.line, "func": frame.function}
            self.write("stack_frame_with_id", id=self._frames[frame], file_line_col=place)
        return self._frames[frame]

    def RegisterDeviceAndGetId(self, device_name: str) -> int:
        """Returns the number by which events name a device."""
        with self.lock:
            if device_name not in self._devices:
                self._devices[device_name] = len(self._devices) + 1
                self.write("debugged_device", device_name=device_name, device_id=len(self._devices))
            return self._devices[device_name]

    def FlushNonExecutionFiles(self) -> None:
        """Graphs, stack frames and source files reach the disk as they are written, so none is left to flush."""

    def FlushExecutionFiles(self) -> None:
        """Moves what the circular buffers hold to the disk."""
        with self.lock:
            for name, records in self._latest.items() if self.is_open else ():
                while records:
                    self._files[name].write(records.popleft())
                self._files[name].flush()

    def Close(self) -> None:
        """Flushes and closes the files. Later events are dropped."""
        if self.is_open:
            with self.lock:
                self.FlushExecutionFiles()
                while self._files:
                    self._files.popitem()[1].close()
        atexit.unregister(self.Close)

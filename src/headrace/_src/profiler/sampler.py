"""A thread that notes the process's memory, and which line is running when a thread stays long in Python."""

from __future__ import annotations

import collections
import ctypes
import mmap
import sys
import threading

from headrace._src.base import traceme
from headrace._src.base.source import Frame

_PERIOD = 0.02  # Each waking costs some hundred microseconds of a core that a kernel could have used.
_MOST_READINGS = 4000
# The sampler gets its turn when Python lets go of the GIL. Left at 5 ms, that would nearly always be inside an op.
_SWITCH_SECONDS = traceme.BRIEF / 1e9


def _resident_bytes() -> int:
    if sys.platform == "win32":
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS, whose third word is the working set.
        ctypes.windll.kernel32.K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
        return counters[2]
    if sys.platform != "linux":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # The most so far: macOS tells no more.
    with open("/proc/self/statm", "rb", buffering=0) as file:
        return int(file.read(128).split()[1]) * mmap.PAGESIZE


class Sampler:
    """`memory` holds (time, bytes), thinned as it grows. `places` has the nanoseconds seen on each line."""

    def __init__(self, line: traceme.Line) -> None:
        self.memory = [(traceme.now(), _resident_bytes())]
        self.places: collections.Counter[Frame | None] = collections.Counter()
        self._line, self._stopping = line, threading.Event()
        self._interval = sys.getswitchinterval()
        sys.setswitchinterval(min(self._interval, _SWITCH_SECONDS))
        self._thread = threading.Thread(target=self._work, name="headrace sampler", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        self.memory.append((traceme.now(), _resident_bytes()))
        sys.setswitchinterval(self._interval)

    def _work(self) -> None:
        line, last, every, turn = self._line, traceme.now(), 1, 0
        while not self._stopping.wait(_PERIOD):
            now, turn = traceme.now(), turn + 1
            if line.activity == traceme.PYTHON and now - line.resumed >= traceme.BRIEF:
                self.places[traceme.place_of(sys._current_frames().get(line.thread.ident or 0))] += now - last
            last = now
            if turn % every == 0:
                self.memory.append((now, _resident_bytes()))
            if len(self.memory) >= _MOST_READINGS:
                pairs = zip(self.memory[::2], self.memory[1::2])
                self.memory, every = [max(pair, key=lambda reading: reading[1]) for pair in pairs], 2 * every

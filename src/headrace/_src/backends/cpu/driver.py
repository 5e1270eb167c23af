"""The one piece of native code that is not a kernel: it walks a program's table, and owns the threads.

A table is a run of instructions, each `code, subject, units, tasks, cycles, count` and then `count`
addresses as `slot, offset` pairs. As the table is data, a program costs no compiling beyond its
kernels. The code is in driver.ll.
"""

from __future__ import annotations

import ctypes
import functools
import string
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from headrace._src.backends.cpu import jit, support
from headrace._src.backends.cpu.products import SCRATCH_BYTES
from headrace._src.backends.cpu.target import Target, host
from headrace._src.base import forks
from headrace._src.base.memory import address, aligned_bytes

END, SERIAL, PARALLEL, CHECK, JUMP_UNLESS, JUMP = range(6)
MAX_ARGUMENTS = 256

# Words of the pool. Word 0 says whether a job is running. What different threads write is kept apart.
_POOL = {"LINE": 16, "THREADS": 16, "SLEEPERS": 17, "DONE": 32, "MUTEX": 48, "SIGNAL": 64, "JOB": 80, "ARGUMENTS": 83}
_POOL["QUEUES"] = 96 + MAX_ARGUMENTS
_SETTINGS = {
    "SPINS": 20000,  # A few tenths of a millisecond before a worker sleeps.
    "SLICE": 300_000,  # Cycles between looks at the clock. An estimate of them can be a hundred times too low.
    "PATIENCE": 30_000_000,  # Nanoseconds before a loop returns to Python, which is what lets Ctrl-C in.
    "TUPLE_ITEMS": tuple.__basicsize__,
    "ARRAY_DATA": object.__basicsize__,  # An ndarray's first field is its data pointer.
    "ARRAY_FLAGS": object.__basicsize__ + 48,  # Its seventh is its flags; the lowest says it is contiguous.
}

# Arithmetic on subnormal numbers is a hundred times slower on x86, so TensorFlow flushes them too.
_X86 = """
declare void @llvm.x86.sse2.pause()
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
define internal i32 @flush_subnormals() nounwind {
  %word = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %word)
  %old = load i32, ptr %word
  %new = or i32 %old, 32832
  call void @restore_mode(i32 %new)
  ret i32 %old
}
define internal void @restore_mode(i32 %mode) nounwind {
  %word = alloca i32
  store i32 %mode, ptr %word
  call void @llvm.x86.sse.ldmxcsr(ptr %word)
  ret void
}
"""
_OTHERS = """
define internal i32 @flush_subnormals() nounwind { ret i32 0 }
define internal void @restore_mode(i32 %mode) nounwind { ret void }
"""


def declarations(target: Target) -> str:
    """LLVM text with `flush_subnormals` and `restore_mode`."""
    return _X86 if target.is_x86 else _OTHERS


def source(target: Target) -> str:
    codes = {"SERIAL": SERIAL, "PARALLEL": PARALLEL, "CHECK": CHECK, "JUMP_UNLESS": JUMP_UNLESS, "JUMP": JUMP}
    return string.Template(Path(__file__).with_suffix(".ll").read_text(encoding="utf-8")).substitute(
        {**codes, **_POOL, **_SETTINGS},
        MAX_ARGUMENTS=MAX_ARGUMENTS,
        CLOCK=time.CLOCK_MONOTONIC,
        declarations=declarations(target),
        pause="call void @llvm.x86.sse2.pause()" if target.is_x86 else "",
    )


@functools.cache
def library() -> jit.Library:
    support.require()
    text = source(host())
    with jit.batch(host(), ("run", "call", "worker", "copy")) as load:
        loaded = load(text, lambda: (text, None))
    jit.keep_forever(loaded)
    return loaded


@functools.cache
def entry() -> Any:
    """`run(arrays, start)`. ctypes releases the GIL while it runs."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_int64)(library().address("run"))


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@functools.cache
def builtin_maker() -> Callable[[tuple[Any, ...]], Any]:
    """Binds `call` to its `self`, as a built-in function: a tenth of the cost of a call through ctypes."""
    definition = _MethodDefinition(b"kernel", library().address("call"), 0x80, None)  # METH_FASTCALL
    jit.keep_forever(definition)
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    make = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return lambda self: make(ctypes.addressof(definition), self, None)


_pools: dict[int, np.ndarray] = {}
_starting = threading.Lock()


def pool(threads: int) -> np.ndarray:
    """Returns the pool of this size, which counts the calling thread."""
    with _starting:
        if threads not in _pools:
            words = aligned_bytes(8 * (_POOL["QUEUES"] + threads * _POOL["LINE"])).view(np.int64)
            jit.keep_forever(words)
            _start(words, threads)
            _pools[threads] = words
        return _pools[threads]


def scratch_addresses(threads: int) -> np.ndarray:
    """Where the scratch memory of each of the pool's own threads is."""
    return pool(threads)[_POOL["QUEUES"] + _POOL["LINE"] + 3 :: _POOL["LINE"]]


def _start(words: np.ndarray, threads: int) -> None:
    libc = ctypes.CDLL(None)

    def at(word: int) -> ctypes.c_void_p:
        return ctypes.c_void_p(address(words) + 8 * word)

    words[:] = 0
    words[_POOL["THREADS"]] = threads
    libc.pthread_mutex_init(at(_POOL["MUTEX"]), None)
    libc.pthread_cond_init(at(_POOL["SIGNAL"]), None)
    for thread in range(1, threads):
        seat, scratch = _POOL["QUEUES"] + thread * _POOL["LINE"], aligned_bytes(SCRATCH_BYTES)
        jit.keep_forever(scratch)
        words[seat + 1 : seat + 4] = address(words), thread, address(scratch)
        # If a thread cannot start, the others take the tasks from its queue.
        libc.pthread_create(
            ctypes.byref(ctypes.c_void_p()), None, ctypes.c_void_p(library().address("worker")), at(seat)
        )


def _after_fork() -> None:
    """A child has none of its parent's threads."""
    _starting.release()
    for threads, words in _pools.items():
        _start(words, threads)


forks.register(_starting.acquire, _starting.release, _after_fork)

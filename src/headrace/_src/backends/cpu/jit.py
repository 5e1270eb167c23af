"""Turns LLVM text into callable code, through a cache in memory and one on disk.

An entry's name is a hash of what the code does, the processor and the compiler's version.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import hashlib
import itertools
import json
import queue
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from headrace._src.backends.cpu import disk_cache, perf_map, support
from headrace._src.backends.cpu.target import Target
from headrace._src.base import forks
from headrace._src.base.config import settings

_MAX_COMPILERS = 8
_LIBRARIES_PER_LINKER = 64
_lock = threading.RLock()
_idle_machines: dict[Target, list[Any]] = collections.defaultdict(list)
_names = itertools.count()
_loaded: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()
_recent: collections.deque[Library] = collections.deque(maxlen=128)  # Kept though no program uses them.
_llvm_lock = ffi.lib._lock._lock  # Any thread may hold it, to unload a library.
forks.register(_llvm_lock.acquire, _llvm_lock.release, _llvm_lock.release, innermost=True)
forks.register(_lock.acquire, _lock.release, _lock.release)


class Library:
    """Code that can be called once its `batch` has ended. It is unmapped when this object goes."""

    def __init__(self, facts: Any) -> None:
        self.facts = facts
        self.name = ""
        self.tracker: Any = None

    def address(self, symbol: str) -> int:
        return self.tracker[symbol]


def keep_forever(thing: object) -> None:
    """For what native threads may still be using while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def _new_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small")


@functools.lru_cache(1)
def _linker(target: Target, generation: int) -> Any:
    """A linker keeps 10 KB for each library that it ever loaded, so a new one takes over every so often."""
    return llvm.create_lljit_compiler(_new_machine(target), use_jit_link=False)


def _unload(tracker: Any, linker: Any) -> None:
    """The linker must outlive its libraries, and goes with the last of them."""
    tracker.close()


@functools.cache
def _header(target: Target) -> str:
    return f'target triple = "{target.triple}"\ntarget datalayout = "{_new_machine(target).target_data}"\n'


def parse(text: str, target: Target) -> Any:
    # Constants and types stay in a context for as long as it lives, and two threads cannot share one.
    module = llvm.parse_assembly(_header(target) + text, llvm.create_context())
    module.verify()
    return module


def emit(module: Any, target: Target, assembly: bool = False) -> bytes:
    """Returns an object file, or assembly. Several threads may do this at once, each on its own module."""
    idle = _idle_machines[target]
    try:
        machine = idle.pop()
    except IndexError:
        machine = _new_machine(target)
    library, problem = ffi.lib._lib, ctypes.c_char_p()  # llvmlite's wrappers would hold one lock around all of LLVM.
    buffer = library.LLVMPY_TargetMachineEmitToMemory(machine, module, int(not assembly), ctypes.byref(problem))
    idle.append(machine)
    if not buffer:
        raise RuntimeError(problem.value)
    code = ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    library.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


@contextlib.contextmanager
def _compilers(count: int) -> Iterator[Callable[[Callable[[], bytes]], Callable[[], bytes]]]:
    """Gives a function that starts a job, and returns how to get its result.

    A ThreadPoolExecutor would not do: it takes no work once the main thread has ended, or while a fork waits for us.
    """
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threads: list[threading.Thread] = []
    wanted = True

    def work() -> None:
        while (item := jobs.get()) and wanted:
            future, job = item
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)

    def start(job: Callable[[], bytes]) -> Callable[[], bytes]:
        if len(threads) < count:
            with contextlib.suppress(RuntimeError):  # No more threads can start.
                thread = threading.Thread(target=work, name="headrace compiler", daemon=True)
                thread.start()
                threads.append(thread)
        if not threads:
            return job
        future: Future[bytes] = Future()
        jobs.put((future, job))
        return future.result

    try:
        yield start
    finally:
        wanted = False  # After Ctrl-C, only the jobs under way are waited for.
        for _ in threads:
            jobs.put(None)
        for thread in threads:
            thread.join()


@contextlib.contextmanager
def batch(target: Target, symbols: Sequence[str] = ("kernel",)) -> Iterator[Callable[..., Library]]:
    """Gives `load(description, write)`. What is not cached is compiled on every core, by the block's end.

    `write` returns the text, and some facts to keep with it. `description` must decide both.
    A third argument is the name that perf shows.
    """
    support.require()
    pending: dict[str, tuple[Library, Any]] = {}
    for_perf = "perf" in settings.configurations
    prefix = f"{_version()} {target} {for_perf}"

    def load(description: str, write: Callable[[], tuple[str, Any]], name: str = "") -> Library:
        key = hashlib.sha256(f"{prefix} {name!r} {description}".encode()).hexdigest()
        library = pending[key][0] if key in pending else _loaded.get(key)
        if library is not None:
            return library
        if entry := disk_cache.read(key):
            header, _, code = entry.partition(b"\n")
            pending[key] = Library(json.loads(header)), code
        else:
            text, facts = write()
            pending[key] = Library(facts), start(functools.partial(emit, parse(text, target), target))
        pending[key][0].name = name
        return pending[key][0]

    with _lock, _compilers(min(target.threads, _MAX_COMPILERS)) as start:
        yield load
        for key, (library, code) in pending.items():
            if not isinstance(code, bytes):
                code = code()
                disk_cache.write(key, json.dumps(library.facts).encode() + b"\n" + code)
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            for symbol in symbols:
                builder.export_symbol(symbol)
            number = next(_names)
            linker = _linker(target, number // _LIBRARIES_PER_LINKER)
            library.tracker = builder.link(linker, f"library{number}")
            weakref.finalize(library, _unload, library.tracker, linker).atexit = False
            _loaded[key] = library
            _recent.append(library)
            if for_perf:
                keep_forever(library)  # Its addresses must never come to mean other code.
                perf_map.announce(code, symbols[0], library.address(symbols[0]), library.name)


@functools.cache
def _version() -> str:
    """Changes with LLVM, and with any edit to the code that writes kernels."""
    layers = Path(__file__).parents[2]
    files = sorted(path for layer in ("backends/cpu", "compiler", "prims") for path in (layers / layer).glob("*.py"))
    return f"{llvm.llvm_version_info} {hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()}"

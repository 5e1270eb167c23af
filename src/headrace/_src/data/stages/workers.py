"""The threads of input pipelines: a pool for parallel calls, and what becomes of them all at a fork or at exit."""

from __future__ import annotations

import atexit
import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from headrace._src.base import errors, forks
from headrace._src.base.config import this_thread
from headrace._src.core.graph import run_eagerly_here
from headrace._src.data.plan import usable_cores

_EXIT_SECONDS, _FORK_SECONDS = 2.0, 1.0
_CREWS: weakref.WeakSet[Crew] = weakref.WeakSet()
_joining = forks.lock()


def cut_short() -> errors.OpError:
    return errors.FailedPreconditionError.of(
        "This iterator was in the middle of an element when its process forked. Make a new iterator in the child."
    )


class Crew:
    """The threads of one stage. They are daemons, so that one which is stuck in users' code cannot hold up exit."""

    busy: Any = False  # Whether a thread is in the middle of an element.
    slow = False  # Whether a fork has already waited for it in vain.
    threads: tuple[threading.Thread, ...] = ()

    def hire(self, work: Callable[[], None], name: str) -> None:
        thread = threading.Thread(target=work, name=name, daemon=True)
        thread.start()
        self.threads = (*filter(threading.Thread.is_alive, self.threads), thread)
        with _joining:
            _CREWS.add(self)

    def close(self) -> None:
        """Tells the threads to end."""
        raise NotImplementedError

    def forget_threads(self) -> None:
        """Carries on in a forked child, which has none of them."""
        raise NotImplementedError


class Pool(Crew):
    """Runs calls on up to `size` threads. `busy` has the futures that are not done."""

    def __init__(self, size: int) -> None:
        self.size, self.closed, self.busy = size, False, set()
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def submit(self, call: Callable[[], Any]) -> Any:
        from concurrent.futures import Future

        future: Future[Any] = Future()
        self.busy.add(future)
        if len(self.threads) < min(self.size, len(self.busy)):
            self.hire(self._work, "tf.data map")
        self._jobs.put((future, call))
        return future

    def _work(self) -> None:
        run_eagerly_here()
        this_thread.alone = 2 * self.size > usable_cores()
        while job := self._jobs.get():
            self._finish(*job)
            del job
        self._jobs.put(None)

    def _finish(self, future: Any, call: Callable[[], Any]) -> None:
        try:
            if self.closed:
                raise errors.CancelledError.of("The iterator has been closed.")
            future.set_result(call())
        except BaseException as error:  # The consumer raises it when its turn comes.
            future.set_exception(error)
        self.busy.discard(future)

    def retire(self) -> None:
        """The threads end once they have done what was submitted."""
        self._jobs.put(None)

    def close(self) -> None:
        self.closed = True
        self.retire()

    def forget_threads(self) -> None:
        self.threads, self._jobs = (), queue.SimpleQueue()
        while self.busy:
            future = self.busy.pop()
            future.__init__()  # Its lock may be held.
            future.set_exception(cut_short())


def _crews() -> list[Crew]:
    with _joining:
        return list(_CREWS)


@atexit.register
def _stop_threads() -> None:
    """Lets threads leave native code before the interpreter goes, without waiting long on user code."""
    crews, deadline = _crews(), time.monotonic() + _EXIT_SECONDS
    for crew in crews:
        crew.close()
    for thread in [thread for crew in crews for thread in crew.threads]:
        thread.join(max(0.0, deadline - time.monotonic()))


def _settle() -> None:
    """Once the buffers are full the threads rest, and a child can go on reading from there."""
    if threading.current_thread().name.startswith("tf.data"):
        return
    deadline = time.monotonic() + _FORK_SECONDS
    while busy := [crew for crew in _crews() if crew.busy and not crew.slow]:
        time.sleep(0.002)
        for crew in busy:
            crew.slow = time.monotonic() > deadline


def _in_child() -> None:
    for crew in _crews():
        if threading.current_thread() not in crew.threads:
            crew.forget_threads()


forks.settle_with(_settle)
forks.register(in_child=_in_child)

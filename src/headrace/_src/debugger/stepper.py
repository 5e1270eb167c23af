"""Steps through a call from Python. The call runs on a thread of its own, which waits between steps."""

from __future__ import annotations

import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any, Self

from headrace._src.core import watching
from headrace._src.debugger.executed import ExecutedOp
from headrace._src.debugger.stepping import Breakpoint, Stepping, as_value


class _Abandoned(BaseException):
    """Unwinds a call that will never be finished."""


class _Call:
    """It is a watcher only while it runs, so that a paused call slows nothing else."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.stepping = Stepping(self._pause)
        self.op: ExecutedOp | None = None
        self.result: Any = None
        self.done = False
        self._error: BaseException | None = None
        self._orders: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._stops: queue.SimpleQueue[None] = queue.SimpleQueue()
        thread = threading.Thread(target=self._run, args=(function,), name="headrace stepper", daemon=True)
        thread.start()
        self.stepping.thread = thread.ident

    def _run(self, function: Callable[[], Any]) -> None:
        try:
            self._orders.get()
            self.result = function()
        except _Abandoned:
            pass
        except BaseException as error:
            self._error = error
        self.op, self.done = None, True
        self._stops.put(None)

    def _pause(self) -> None:
        self.op = self.stepping.current()
        self._stops.put(None)
        if not self._orders.get():
            self.stepping.pause = lambda: None
            raise _Abandoned

    def advance(self, how: str) -> ExecutedOp | None:
        if not self.done:
            self.stepping.go(how)
            watching.start(self.stepping, first=True)
            try:
                self._orders.put(True)
                self._stops.get()
            finally:
                watching.stop(self.stepping)
        error, self._error = self._error, None
        if error is not None:
            raise error
        return self.op

    def abandon(self, wait: bool) -> None:
        if not self.done:
            self._orders.put(False)
            if wait:
                self._stops.get()


class Stepper:
    """Starts `function(*args, **kwargs)`, and pauses before its first op.

    The function may be traced, loaded, a session's `run`, or plain Python. Each way of going on returns the op that
    is next, or None once the call has ended with `result`; an error in the call is raised from it.
    """

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        if not callable(function):
            raise TypeError(f"Expected a function to step through, but got {type(function).__name__}.")
        self._call = _Call(lambda: function(*args, **kwargs))
        self._stepping = self._call.stepping
        self._finalizer = weakref.finalize(self, self._call.abandon, False)
        self._finalizer.atexit = False
        self._call.advance("step")

    @property
    def op(self) -> ExecutedOp | None:
        """The op that is about to run."""
        return self._call.op

    @property
    def inputs(self) -> list[Any]:
        """Its inputs, as NumPy arrays."""
        return [] if self.op is None else list(map(as_value, self._stepping.scopes[-1].inputs))

    @property
    def outputs(self) -> list[Any]:
        """The results of the op that ran last."""
        return list(map(as_value, self._stepping.last[1])) if self._stepping.last else []

    @property
    def result(self) -> Any:
        """What the function returned."""
        if not self._call.done:
            raise RuntimeError("The call has not ended. Use `resume` until it returns None.")
        return self._call.result

    def step(self) -> ExecutedOp | None:
        """Runs one op, or enters it if it is a loop or a branch."""
        return self._call.advance("step")

    def step_over(self) -> ExecutedOp | None:
        """Runs one op, with all of its loop or branch."""
        return self._call.advance("next")

    def step_out(self) -> ExecutedOp | None:
        """Runs to the end of the enclosing loop, branch or function."""
        return self._call.advance("out")

    def resume(self) -> ExecutedOp | None:
        """Runs to the next breakpoint."""
        return self._call.advance("continue")

    def break_at(self, where: str | int) -> None:
        """Stops before ops of a type or name, where `*` matches anything, or on a line: `12` or `"model.py:12"`."""
        self._stepping.breakpoints.append(Breakpoint(where))

    def clear_breakpoints(self) -> None:
        self._stepping.breakpoints.clear()

    def tensor(self, name: str) -> Any:
        """The value of a tensor that has been computed, by its name or its op's."""
        return self._stepping.tensor(name)

    def tensor_names(self) -> list[str]:
        """The tensors of the current graph that have a value."""
        return list(self._stepping.tensors())

    def where(self) -> list[str]:
        """The graphs that the next op is in, outermost first."""
        return self._stepping.where()

    def close(self) -> None:
        """Gives up the call. Ops that have run keep their effects."""
        self._finalizer.detach()
        self._call.abandon(wait=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

"""Where in the user's program an op was created."""

from __future__ import annotations

import contextvars
import itertools
import linecache
import os
import sys
from types import CodeType
from typing import NamedTuple

PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_LIBRARIES = ("site-packages", "dist-packages", "<frozen ", os.path.dirname(os.__file__) + os.sep)
_DEPTH = 96  # Keras can put some sixty frames between an op and the user's line.


class Frame(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        place = f'  File "{self.file}", line {self.line}, in {self.function}'
        return f"{place}\n    {text}" if text else place


Stack = tuple[Frame, ...]
# On a thread that works for another, as a replica's does, the stack of the call that it works for.
callers = contextvars.ContextVar[Stack]("callers", default=())


class GradientStack(tuple[Frame, ...]):
    """The stack of an op in the backward pass, which is that of the forward op. `label` says whose gradient it is."""

    label = ""
    forward = ""  # The name of the forward op.


def capture() -> Stack:
    """Returns the calling frames that lie outside headrace, innermost first."""
    frames: list[Frame] = []
    frame = sys._getframe().f_back
    while frame is not None and len(frames) < _DEPTH:
        code = frame.f_code
        if not code.co_filename.startswith(PACKAGE):
            frames.append(tuple.__new__(Frame, (code.co_filename, frame.f_lineno, code.co_name)))
        frame = frame.f_back
    return (*frames, *callers.get())


def own_frames(stack: Stack) -> list[Frame]:
    """Returns the frames outside installed libraries, without those of a command that runs the program."""
    program = itertools.takewhile(lambda frame: frame.file != "<frozen runpy>", stack)
    return [frame for frame in program if not any(mark in frame.file for mark in _LIBRARIES)]


def user_frame(stack: Stack) -> Frame | None:
    """Returns the innermost frame outside installed libraries, or failing that the innermost."""
    own = (frame for frame in stack if not any(mark in frame.file for mark in _LIBRARIES))
    return next(own, stack[0] if stack else None)


def frame_at(code: CodeType, offset: int) -> Frame:
    """The frame that was at this offset in `code`. Noting the offset is much quicker than finding the line."""
    line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    return Frame(code.co_filename, line or code.co_firstlineno, code.co_name)


def describe(stack: Stack) -> str:
    """Shows the user's line and, when a library made the op for them, the library's line too."""
    return "\n".join(map(str, dict.fromkeys((user_frame(stack), stack[0])))) if stack else ""

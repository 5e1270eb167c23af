"""Stack traces as GraphDebugInfo, which keys them by `node@function` and lists the outermost frame first."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from headrace._src.base.source import Frame, Stack


def stack_of(info: Any, node: str, function: str) -> Stack:
    """Empty if there is none."""
    for key in (f"{node}@{function}", *([] if function else [node])):
        if key in info.traces:
            return _frames(info, info.traces[key])
        if key in info.name_to_trace_id and info.name_to_trace_id[key] in info.traces_by_id:
            return _frames(info, info.traces_by_id[info.name_to_trace_id[key]])
    return ()


def _frames(info: Any, trace: Any) -> Stack:
    places = [info.frames_by_id[key] for key in trace.frame_id if key in info.frames_by_id] or trace.file_line_cols
    known = [place for place in reversed(places) if 0 <= place.file_index < len(info.files)]
    return tuple(Frame(_source(info.files[place.file_index]), place.line, place.func) for place in known)


def _source(file: str) -> str:
    """An error quotes the line that a frame names, so a model may name nothing but Python source."""
    return file if file.endswith(".py") and "\0" not in file or file[:1] + file[-1:] == "<>" else f"<{file}>"


def record(info: Any, stacks: Mapping[str, Stack]) -> None:
    """Fills an empty GraphDebugInfo, in which equal stacks and equal frames are stored once."""
    files: dict[str, int] = {}
    frames: dict[Frame, int] = {}
    traces: dict[Stack, int] = {}
    for key, stack in stacks.items():
        if stack and stack not in traces:
            traces[stack] = len(traces) + 1
            numbers = [frames.setdefault(frame, len(frames) + 1) for frame in reversed(stack)]
            info.traces_by_id[traces[stack]].frame_id.extend(numbers)
        if stack:
            info.name_to_trace_id[key] = traces[stack]
    for frame, number in frames.items():
        place = info.frames_by_id[number]
        place.file_index, place.line, place.func = files.setdefault(frame.file, len(files)), frame.line, frame.function
    info.files.extend(files)

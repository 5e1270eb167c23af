"""The parts of a timeline: rows of nested spans."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from headrace._src.base.source import Frame

HOST = "/host:CPU"


@dataclass(eq=False, slots=True)
class Label:
    """What spans have in common. `kind` is a site's, or one of step, kernel, scope and xla."""

    kind: str
    name: str
    place: Frame | None = None
    type: str = ""  # An op's.
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def details(self) -> dict[str, Any]:
        return {**self.facts, "source": f"{self.place.file}:{self.place.line}"} if self.place else self.facts


@dataclass(eq=False, slots=True)
class Span:
    """Times are nanoseconds from the session's start. `step` is an index into the timeline's steps."""

    label: Label
    start: int
    end: int
    metadata: dict[str, Any] | None = None
    parent: Span | None = None
    depth: int = 0
    step: int | None = None

    def note(self, **metadata: Any) -> None:
        self.metadata = {**(self.metadata or {}), **metadata}

    def ancestors(self) -> Iterator[Span]:
        span = self
        while span.parent is not None:
            yield (span := span.parent)


@dataclass(eq=False)
class Row:
    """`spans` are in order of starting, each before those inside it."""

    name: str
    spans: list[Span]
    plane: str = HOST
    full_at: int = 0  # From when on spans were dropped, if any were.

    def nest(self) -> Row:
        self.spans.sort(key=lambda span: (span.start, -span.end))
        stack: list[Span] = []
        for span in self.spans:
            while stack and stack[-1].end < max(span.end, span.start + 1):
                stack.pop()
            span.parent, span.depth = stack[-1] if stack else None, len(stack)
            stack.append(span)
        return self

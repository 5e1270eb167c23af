"""The answer to a question about a program: text to print, and the same findings as data."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, Self

from headrace._src.base import source


class Finding(NamedTuple):
    """`kind` is a short code, and `file` and `line` are the user's, or None if they are not known."""

    kind: str
    text: str
    file: str | None
    line: int | None

    def __str__(self) -> str:
        return self.text


def finding(kind: str, text: str, stack: source.Stack | None = None) -> Finding:
    """Shows the lines of `stack` below `text`."""
    frame = source.user_frame(stack or ())
    if frame is None:
        return Finding(kind, text, None, None)
    return Finding(kind, f"{text}\n{source.describe(stack or ())}", frame.file, frame.line)


class Report(str):
    """A string, whose `findings` are empty if there was nothing to explain."""

    findings: tuple[Finding, ...]

    def __new__(cls, otherwise: str, findings: Iterable[Finding] = ()) -> Self:
        found = tuple(dict.fromkeys(findings))
        report = super().__new__(cls, "\n".join(each.text for each in found) or otherwise)
        report.findings = found
        return report

    def __repr__(self) -> str:
        return str.__str__(self)

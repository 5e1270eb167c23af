"""Text for a terminal."""

from __future__ import annotations


def printable(text: str) -> str:
    """One line, with control codes spelled out: names from a file must not reach the terminal as commands."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))

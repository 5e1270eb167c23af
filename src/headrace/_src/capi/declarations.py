"""Reads the declarations of C functions from our headers."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

INCLUDE = Path(__file__).with_name("include")
STATUS = "TF_Status*"


class Parameter(NamedTuple):
    text: str
    name: str
    type: str  # Without `const` or spaces before stars. A pointer to a function is "function".


class Declaration(NamedTuple):
    text: str
    name: str
    result: str
    parameters: list[Parameter]


def bare(kind: str) -> str:
    """A type in the form that `Parameter.type` has."""
    return re.sub(r"\s*\*\s*", "*", re.sub(r"\bconst\b", "", kind)).strip()


def _parameter(text: str) -> Parameter:
    if pointer := re.search(r"\(\*(\w+)\)", text):
        return Parameter(text, pointer[1], "function")
    kind, _, name = text.rpartition(" ")
    return Parameter(text, name, bare(kind))


def parse(text: str) -> Declaration:
    """Reads `RESULT NAME(PARAMETERS)`."""
    text = " ".join(text.split()).replace("( ", "(")
    head, _, rest = text[:-1].partition("(")
    result, _, name = head.rpartition(" ")
    parameters = [] if rest == "void" else re.split(r", (?![^()]*\))", rest)
    parsed = list(map(_parameter, parameters))
    if name.endswith("_Failure"):  # These read their status, and every other function sets it.
        parsed[-1] = parsed[-1]._replace(type="void*")
    return Declaration(text, name, result, parsed)


def headers() -> list[Path]:
    return sorted((INCLUDE / "tensorflow" / "c").rglob("*.h"))


def declared() -> list[Declaration]:
    """Every function of the interface."""
    texts = (path.read_text("utf-8") for path in headers())
    return [parse(found) for text in texts for found in re.findall(r"(?m)^TF_CAPI_EXPORT ([^;]+);", text)]

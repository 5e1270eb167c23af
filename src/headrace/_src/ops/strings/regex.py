"""Regular expressions in RE2's syntax, translated for Python's `re`."""

from __future__ import annotations

import functools
import itertools
import re
import sys
import unicodedata
from typing import Any

from headrace._src.ops.strings.text import each, string_op
from headrace._src.prims import Array

_POSIX = {
    "alnum": "0-9A-Za-z", "alpha": "A-Za-z", "ascii": "\0-\x7f", "blank": "\t ", "cntrl": "\0-\x1f\x7f",
    "digit": "0-9", "graph": "!-~", "lower": "a-z", "print": " -~", "punct": r"!-/:-@\[-`{-~", "space": "\t-\r ",
    "upper": "A-Z", "word": "0-9A-Za-z_", "xdigit": "0-9A-Fa-f",
}  # fmt: skip
_PERL = {"d": "0-9", "w": "0-9A-Za-z_", "s": "\t\n\f\r "}  # RE2 keeps these to ASCII.
_TOKEN = re.compile(r"\\[pPx]\{[^}]*\}|\\[pP].|\\Q.*?(?:\\E|\Z)|\\.|\[:\^?\w+:\]|\(\?<(?=\w)|.", re.DOTALL)


def _ranges(runs: Any) -> str:
    return "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in runs)


@functools.cache
def _categories() -> list[tuple[str, int, int]]:
    runs, start = [], 0
    for category, run in itertools.groupby(map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))):
        count = len(list(run))
        runs.append((category, start, start + count - 1))
        start += count
    return runs


def _outside(members: str) -> str:
    """The characters that a class of ASCII ones lacks."""
    inside = re.compile(f"[{members}]")
    return _ranges([*((code, code) for code in range(128) if not inside.match(chr(code))), (128, sys.maxunicode)])


def _members(token: str) -> str | None:
    """What a token that names a class stands for between brackets."""
    if token[:2] == "[:":
        members = _POSIX[token.strip("[:^]")]
        return _outside(members) if "^" in token else members
    if token[0] == "\\" and token[1:].lower() in _PERL:
        return _PERL[token[1]] if token[1].islower() else _outside(_PERL[token[1].lower()])
    if token[:2] not in ("\\p", "\\P"):
        return None
    name, negated = token[2:].strip("{^}"), (token[1] == "P") != ("^" in token)
    if not any(category.startswith(name) for category, _, _ in _categories()):
        raise NotImplementedError(f"Only Unicode's general categories can be named in a pattern, not {token}")
    return _ranges((first, last) for category, first, last in _categories() if category.startswith(name) != negated)


def _translate(pattern: str) -> str:
    parts: list[str] = []
    opened = None  # Where in `parts` the current bracketed class began.
    multiline = re.search(r"\(\?[a-zA-Z]*m", pattern)
    for token in _TOKEN.findall(pattern):
        if opened is None and token[:2] == "[:" and len(token) > 2:
            parts.append(token)
        elif (members := _members(token)) is not None:
            parts.append(f"[{members}]" if opened is None else members)
        elif token[:3] == "\\x{":
            parts.append(f"\\U{int(token[3:-1], 16):08x}")
        elif token[:2] == "\\Q":
            parts.append(re.escape(token[2:].removesuffix("\\E")))
        elif opened is None:
            opened = len(parts) if token == "[" else None
            plain = {
                "\\z": "\\Z",
                "$": "$" if multiline else "\\Z",
                "(?<": "(?P<",
                "\\b": "(?a:\\b)",
                "\\B": "(?a:\\B)",
            }
            parts.append(plain.get(token, token))
        else:
            opened = None if token == "]" and parts[opened + 1 :] not in ([], ["^"]) else opened
            parts.append("\\" + token if token in "[&~|" else token)
    return "".join(parts)


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


@functools.lru_cache(256)
def _compile(pattern: bytes) -> re.Pattern[str]:
    try:
        return re.compile(_translate(_text(pattern)))
    except (re.error, KeyError) as error:
        raise ValueError(f"Invalid pattern: {_text(pattern)}, error: {error}") from None


def _scalar(x: Array, name: str) -> bytes:
    if x.ndim:
        raise ValueError(f"`{name}` must be a scalar, but has shape {list(x.shape)}")
    return x.item()


@string_op("StaticRegexFullMatch(input: string) -> output: bool")
def static_regex_full_match(input: Array, *, pattern: bytes) -> Array:
    match = _compile(pattern).fullmatch
    return each(lambda data: match(_text(data)) is not None, input, dtype=bool)


@string_op("RegexFullMatch(input: string, pattern: string) -> output: bool")
def regex_full_match(input: Array, pattern: Array) -> Array:
    return static_regex_full_match.body(input, pattern=_scalar(pattern, "pattern"))


@string_op("StaticRegexReplace(input: string) -> output: string")
def static_regex_replace(input: Array, *, pattern: bytes, rewrite: bytes, replace_global: bool = True) -> Array:
    compiled, pieces = _compile(pattern), re.split(r"(?s)\\(.?)", _text(rewrite))
    if any(escape != "\\" and not (escape.isdigit() and int(escape) <= compiled.groups) for escape in pieces[1::2]):
        raise ValueError(f"In the rewrite {rewrite!r}, a backslash must come before a group's number or another one")

    def replace(data: bytes) -> bytes:
        end = -1

        def expand(match: re.Match[str]) -> str:
            nonlocal end
            previous, end = end, match.end()
            if previous == end:  # RE2 allows no empty match right after another match.
                return ""
            if len(pieces) == 1:
                return pieces[0]
            return "".join(match[int(x)] or "" if i % 2 and x != "\\" else x for i, x in enumerate(pieces))

        return compiled.sub(expand, _text(data), int(not replace_global)).encode(errors="surrogateescape")

    return each(replace, input)


@string_op("RegexReplace(input: string, pattern: string, rewrite: string) -> output: string")
def regex_replace(input: Array, pattern: Array, rewrite: Array, *, replace_global: bool = True) -> Array:
    options = {"pattern": _scalar(pattern, "pattern"), "rewrite": _scalar(rewrite, "rewrite")}
    return static_regex_replace.body(input, replace_global=replace_global, **options)

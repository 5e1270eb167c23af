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
_NAMED = r"\[:\^?\w+:\]|\\[pP]\{[^}]*\}|\\[pP].|\\[dswDSW]"
_CHARACTER = r"\\x\{[^}]*\}|\\x..|\\[0-7]{1,3}|\\.|."
_MEMBER = re.compile(rf"({_NAMED})|({_CHARACTER})(?:-(?!{_NAMED})({_CHARACTER}))?", re.DOTALL)
_TOKEN = re.compile(
    rf"""(?P<bracketed>\[\^?+\]?+(?:{_NAMED}|\\.|[^]])*+\]) | (?P<named>{_NAMED}) | (?P<quoted>\\Q.*?(?:\\E|\Z))
    | (?P<repeat>(?:[*+?]|\{{\d+(?:,\d*)?\}})\??) | (?P<flags>\(\?[imsU]*(?:-[imsU]+)?[:)])
    | (?P<group>\((?:\?<(?=\w)|\?)?) | {_CHARACTER}""",
    re.DOTALL | re.VERBOSE,
)
_RESPELLED = {"\\z": "\\Z", "\\b": "(?a:\\b)", "\\B": "(?a:\\B)", "{": "\\{", "(?<": "(?P<"}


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


def _members(token: str) -> str:
    """What a token that names a class stands for between brackets."""
    if token[:2] == "[:":
        members = _POSIX[token.strip("[:^]")]
        return _outside(members) if "^" in token else members
    if token[1:].lower() in _PERL:
        return _PERL[token[1]] if token[1].islower() else _outside(_PERL[token[1].lower()])
    name, negated = token[2:].strip("{^}"), (token[1] == "P") != ("^" in token)
    name = "" if name == "Any" and not negated else name
    if not any(category.startswith(name) for category, _, _ in _categories()):
        raise NotImplementedError(f"Only Unicode's general categories can be named in a pattern, not {token}")
    return _ranges((first, last) for category, first, last in _categories() if category.startswith(name) != negated)


def _character(token: str) -> str:
    return f"\\U{int(token[3:-1], 16):08x}" if token[:3] == "\\x{" else token


def _bracketed(token: str) -> str:
    """In RE2, a dash that cannot be part of a range stands for itself."""
    opening = "[^" if token[1] == "^" else "["
    parts = [
        _members(named) if named else "-".join(_character(x) if x[1:] else re.escape(x) for x in ends if x)
        for named, *ends in _MEMBER.findall(token[len(opening) : -1])
    ]
    return f"{opening}{''.join(parts)}]"


class _Scope:
    """The flags of one group. RE2 may change them midway; Python needs a further group to hold them from there on."""

    def __init__(self, flags: set[str]) -> None:
        self.flags = flags
        self.start = self.end = ""

    def change(self, token: str) -> str:
        """Applies a token such as `(?i-s)`, and returns the text for it."""
        added, _, removed = token[2:-1].partition("-")
        self.flags = (self.flags | set(added)) - set(removed)
        on, off = ("".join(flag for flag in "ims" if (flag in self.flags) == wanted) for wanted in (True, False))
        before, self.start, self.end = self.end, f"(?{on}-{off}:" if off else f"(?{on}:", ")"
        return before + self.start


def _translate(pattern: str) -> str:
    parts, scopes = [], [_Scope(set())]
    for match in _TOKEN.finditer(pattern):
        token, kind, scope = match[0], match.lastgroup, scopes[-1]
        if kind == "bracketed":
            token = _bracketed(token)
        elif kind == "named":
            token = f"[{_members(token)}]"
        elif kind == "quoted":
            token = re.escape(token[2:].removesuffix("\\E"))
        elif kind == "repeat" and "U" in scope.flags:  # That flag exchanges greedy and lazy.
            token = token[:-1] if token[1:].endswith("?") else token + "?"
        elif kind == "flags" and token.endswith(")"):
            token = scope.change(token)
        elif kind in ("flags", "group"):
            scopes.append(_Scope(scope.flags))
            token = "(?:" + scopes[-1].change(token) if kind == "flags" and token != "(?:" else token
        elif token == "|":
            token = f"{scope.end}|{scope.start}"
        elif token == ")" and len(scopes) > 1:
            token = scopes.pop().end + ")"
        elif token == "$" and "m" not in scope.flags:
            token = "\\Z"
        elif token == ")":
            raise re.error("unbalanced parenthesis")
        else:
            token = _character(token)
        parts.append(_RESPELLED.get(token, token) if kind != "quoted" else token)
    return "".join(parts) + scopes[-1].end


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

    def expand(match: re.Match[str]) -> str:
        return "".join(match[int(x)] or "" if i % 2 and x != "\\" else x for i, x in enumerate(pieces))

    def replace(data: bytes) -> bytes:
        text, parts, place, last_end = _text(data), [], 0, -1
        while place <= len(text) and (match := compiled.search(text, place)):
            if match.end() == last_end:  # At an empty match right after another match, RE2 moves on a character.
                parts.append(text[place : place + 1])
                place += 1
                continue
            parts += text[place : match.start()], pieces[0] if len(pieces) == 1 else expand(match)
            place = last_end = match.end()
            if not replace_global:
                break
        return "".join([*parts, text[place:]]).encode(errors="surrogateescape")

    return each(replace, input)


@string_op("RegexReplace(input: string, pattern: string, rewrite: string) -> output: string")
def regex_replace(input: Array, pattern: Array, rewrite: Array, *, replace_global: bool = True) -> Array:
    options = {"pattern": _scalar(pattern, "pattern"), "rewrite": _scalar(rewrite, "rewrite")}
    return static_regex_replace.body(input, replace_global=replace_global, **options)

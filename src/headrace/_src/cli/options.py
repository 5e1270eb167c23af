"""The options that every command takes. They become environment variables, which child processes inherit."""

from __future__ import annotations

import os

from headrace._src.base.config import CONFIGURATIONS, settings

USAGE = f"""  --config NAME     one of {", ".join(CONFIGURATIONS)}; repeat it to combine them
  --per-op PATTERN  limits dbg to the ops whose type or name matches
  --workers N       has run, debug or profile start the program N times, as a cluster on this machine"""
_VARIABLES = {"--config": "HEADRACE_CONFIG", "--per-op": "HEADRACE_PER_OP"}
_SHARED = (*_VARIABLES, "--workers")
_SWITCHES = ("-h", "--help", "--python", "--step")  # Those of `profile` and `debug` that take no value.


def gather(arguments: list[str], has_program: bool) -> tuple[list[str], list[str]]:
    """Separates these options, and with a program `--workers`, from a command's own. A program's stay with it."""
    shared, own, rest = list[str](), list[str](), list(arguments)
    while rest and rest[0] != "--" and not (has_program and (rest[0] == "-m" or not rest[0].startswith("-"))):
        name, joined, _ = rest[0].partition("=")
        is_shared = name in (_SHARED if has_program else _VARIABLES)
        takes_value = is_shared or has_program and name not in _SWITCHES and (len(name) == 2 or name[1:2] == "-")
        count = 2 if takes_value and not joined else 1
        (shared if is_shared else own).extend(rest[:count])
        del rest[:count]
    return shared, own + rest


def take(arguments: list[str]) -> list[str]:
    """Applies the options at the front of `arguments`, and returns the rest. Raises ValueError for a bad one."""
    while arguments and arguments[0].partition("=")[0] in _VARIABLES:
        option, value, *arguments = [*arguments[0].split("=", 1), *arguments[1:], ""]
        if not value:
            raise ValueError(f"{option} needs a value.")
        variable, arguments = _VARIABLES[option], arguments[:-1]
        os.environ[variable] = ",".join(filter(None, (os.environ.get(variable), value)))
        settings.__init__()  # type: ignore[misc]
    return arguments


def check() -> None:
    """Raises ValueError if the options do not go together. Call it once they have all been taken."""
    if settings.per_op and "dbg" not in settings.configurations:
        raise ValueError("--per-op (or HEADRACE_PER_OP) chooses the ops of a debug build, so it needs --config dbg.")

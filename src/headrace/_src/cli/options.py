"""The options that every command takes. They become environment variables, which child processes inherit."""

from __future__ import annotations

import os

from headrace._src.base.config import CONFIGURATIONS, settings

USAGE = f"""  --config NAME     one of {", ".join(CONFIGURATIONS)}; repeat it to combine them
  --per-op PATTERN  limits dbg to the ops whose type or name matches"""
_VARIABLES = {"--config": "HEADRACE_CONFIG", "--per-op": "HEADRACE_PER_OP"}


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

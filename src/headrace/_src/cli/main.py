"""The `headrace` command. Each subcommand is a module of this package with a `main(arguments)`."""

from __future__ import annotations

import importlib
import sys

_COMMANDS = {
    "inspect": "describe a saved model, graph, checkpoint, event file or TFRecord file",
    "run": "run a Python program with `import tensorflow` giving headrace",
}


def _usage() -> str:
    commands = "\n".join(f"  {name:10}{summary}" for name, summary in _COMMANDS.items())
    return f"usage: headrace COMMAND ...\n       headrace --version\n\ncommands:\n{commands}"


def main(arguments: list[str] | None = None) -> int:
    """Runs the command and returns its exit code."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or [""]
    if command in _COMMANDS:
        return importlib.import_module(f"headrace._src.cli.{command}").main(rest)
    if command in ("-h", "--help"):
        print(_usage())
        return 0
    if command == "--version":
        from importlib import metadata

        print("headrace", metadata.version("headrace"))
        return 0
    print(_usage() + (f"\n\nheadrace: there is no command {command!r}" if command else ""), file=sys.stderr)
    return 2

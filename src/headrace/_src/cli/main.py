"""The `headrace` command. Each subcommand is a module of this package with a `main(arguments)`."""

from __future__ import annotations

import importlib
import sys

_COMMANDS = {
    "build": "make a standalone model, the C library, a custom op or op wrappers",
    "debug": "run a program, and stop at the first op that makes a NaN or an infinity",
    "info": "show the version, processor, backends and active configuration",
    "inspect": "describe a saved model, graph, checkpoint, event file or TFRecord file",
    "profile": "run a program, and report where its time goes",
    "run": "run a Python program with `import tensorflow` giving headrace",
}
_WATCHING = ("debug", "profile")  # These run a program too.


def _usage() -> str:
    from headrace._src.cli.options import USAGE

    commands = "\n".join(f"  {name:10}{summary}" for name, summary in _COMMANDS.items())
    forms = "headrace COMMAND [OPTION ...] ...\n       headrace --version"
    return f"usage: {forms}\n\ncommands:\n{commands}\n\noptions:\n{USAGE}"


def main(arguments: list[str] | None = None) -> int:
    """Runs the command and returns its exit code."""
    try:
        from headrace._src.cli import options  # It reads the environment, which may be at fault too.

        command, *rest = options.take(sys.argv[1:] if arguments is None else arguments) or [""]
        shared, rest = ([], options.take(rest)) if command == "run" else options.gather(rest, command in _WATCHING)
        if workers := options.take(shared):  # `run` takes what is left, and starts the command on each worker.
            command, rest = "run", [*workers, "-m", "headrace", command, *rest]
        if command != "run":  # It takes more of them after its own.
            options.check()
    except ValueError as error:
        print(f"headrace: {error}", file=sys.stderr)
        return 2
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

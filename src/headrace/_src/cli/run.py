"""Run a Python program with `import tensorflow` giving headrace."""

from __future__ import annotations

import os
import sys

from headrace._src.cli import options
from headrace._src.hosting import alias

_USAGE = """usage: headrace run [--workers N] SCRIPT [ARGUMENT ...]
       headrace run [--workers N] -m MODULE [ARGUMENT ...]

Takes what `python` takes. In the program, and in the Python processes that it starts,
`import tensorflow` gives headrace. An installed TensorFlow is left as it is.

--workers N runs it N times at once, as a cluster on this machine for
tf.distribute.MultiWorkerMirroredStrategy. Each process gets its own TF_CONFIG."""


def main(arguments: list[str]) -> int:
    """Becomes the program, so its arguments, signals, exit code and tracebacks are Python's own."""
    workers = None
    try:
        if arguments and arguments[0].partition("=")[0] == "--workers":
            _, count, *rest = [*arguments[0].split("=", 1), *arguments[1:], ""]
            if not count.isdecimal() or not int(count):
                raise ValueError(f"--workers needs a positive whole number, not {count!r}.")
            workers, arguments = int(count), options.take(rest[:-1])
        options.check()
    except ValueError as error:
        print(f"headrace: {error}", file=sys.stderr)
        return 2
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_USAGE, file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    alias.pass_to_children()
    command = [sys.executable, *arguments]
    if workers is not None:
        from headrace._src.cli.workers import launch

        return launch(command, workers)
    if sys.platform == "win32":  # There, exec starts a new process and returns to the shell at once.
        import subprocess

        return subprocess.call(command)
    os.execv(sys.executable, command)

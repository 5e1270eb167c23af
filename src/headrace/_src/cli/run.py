"""Run a Python program with `import tensorflow` giving headrace."""

from __future__ import annotations

import os
import sys

from headrace._src.hosting.alias import FOLDER

_USAGE = """usage: headrace run SCRIPT [ARGUMENT ...]
       headrace run -m MODULE [ARGUMENT ...]

Takes what `python` takes. In the program, and in the Python processes that it starts,
`import tensorflow` gives headrace. An installed TensorFlow is left as it is."""


def main(arguments: list[str]) -> int:
    """Becomes the program, so its arguments, signals, exit code and tracebacks are Python's own."""
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_USAGE, file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = FOLDER + os.pathsep + inherited if inherited else FOLDER
    command = [sys.executable, *arguments]
    if sys.platform == "win32":  # There, exec starts a new process and returns to the shell at once.
        import subprocess

        return subprocess.call(command)
    os.execv(sys.executable, command)

"""Loads a file of custom ops that was named on the command line: a Python module or a shared library."""

from __future__ import annotations

import os
import runpy
import sys
import traceback

from headrace._src.core.registry import OPS, OpDef
from headrace._src.custom.definition import Definition


def load(path: str) -> list[OpDef]:
    """Returns the ops that the file defines."""
    if not os.path.isfile(path):
        raise FileNotFoundError(f"{path} is not a file.")
    if not path.endswith(".py"):
        from headrace._src.capi import libraries

        return list(libraries.load(os.path.abspath(path)))
    before = dict(OPS)
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))  # As for a script, so that it finds its neighbours.
    try:
        runpy.run_path(path)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        raise ValueError(f"{path}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}") from error
    return [x for name, x in OPS.items() if isinstance(x, Definition) and before.get(name) is not x]

"""Runs a user's program in this process as `python` would, for the commands that watch it."""

from __future__ import annotations

import os
import runpy
import sys

from headrace._src.base.source import PACKAGE

_LAUNCHERS = PACKAGE, "<frozen ", os.path.join(os.path.dirname(os.__file__), "pkgutil")  # Frames above the program's.


def run_script(arguments: list[str]) -> int:
    """Takes `SCRIPT ...` or `-m MODULE ...`, and returns the exit code, having shown any traceback."""
    try:
        if arguments[0] == "-m":
            sys.argv[:] = arguments[1:]
            sys.path.insert(0, os.getcwd())
            runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv[:] = arguments
            sys.path.insert(0, os.path.dirname(os.path.realpath(arguments[0])))
            runpy.run_path(os.path.abspath(arguments[0]), run_name="__main__")
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        shown = error.__traceback__
        while shown is not None and shown.tb_frame.f_code.co_filename.startswith(_LAUNCHERS):
            shown = shown.tb_next
        sys.excepthook(type(error), error.with_traceback(shown), shown)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0

"""Run a program, and report where its time goes."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
import threading
from pathlib import Path

from headrace._src.cli import run, script


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "headrace profile", "%(prog)s [OPTION ...] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        "Runs a program with `import tensorflow` giving headrace, prints its time by source line, op and kernel, and "
        "writes an HTML report. Ctrl-C ends the program and still reports.", allow_abbrev=False,
    )  # fmt: skip
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="the HTML report (default: NAME.profile.html in this folder)")
    add("--logdir", metavar="FOLDER", help="also write an XSpace for XProf, and a Chrome trace for Perfetto")
    add("--top", type=int, default=10, metavar="N", help="the rows to print of each table (default: 10)")
    add("--python", action="store_true", help="put every call of a Python function on the timeline; this is slow")
    add("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    add("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    given = parser.parse_args(arguments)
    given.program = given.program[given.program[:1] == ["--"] :]
    if not given.program:
        parser.error("give a script, or -m and a module")
    if not given.is_module and not os.path.exists(given.program[0]):
        parser.error(f"there is no file {given.program[0]!r}")
    name = given.program[0] if given.is_module else Path(given.program[0]).stem
    given.output = given.output or f"{name}.profile.html"
    path = Path(given.output).absolute()
    folder = next(parent for parent in path.parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(path if path.exists() else folder, os.W_OK):
        parser.error(f"cannot write the report to {given.output!r}")
    if path.suffix == ".py":
        parser.error(f"the report would overwrite a program: {given.output!r}")
    with contextlib.suppress(KeyError, TypeError, ValueError):  # Workers must not write over each other's reports.
        task, output = json.loads(os.environ["TF_CONFIG"])["task"], Path(given.output)
        given.output = str(output.with_stem(f"{output.stem}.{task['type']}{task['index']}"))
    return given


def main(arguments: list[str]) -> int:
    """Becomes a Python that runs this module, so that no launcher's line is taken for the user's."""
    _parse(arguments)
    return run.main(["-P", "-m", __name__, *arguments])


def _profile(given: argparse.Namespace) -> int:
    from headrace._src.base import errors
    from headrace._src.profiler.report import profile
    from headrace._src.profiler.session import ProfilerOptions

    process, title = os.getpid(), given.program[0]
    report = profile(
        os.path.abspath(given.output), logdir=given.logdir and os.path.abspath(given.logdir), title=title,
        options=ProfilerOptions(python_tracer_level=int(given.python)),
    )  # fmt: skip
    try:
        with report:
            status = script.run_script(["-m"] * given.is_module + given.program)
            if os.getpid() != process:  # A child that the program forked has come to its end.
                sys.stdout.flush()
                os._exit(status)
            if not status:
                threading._shutdown()  # type: ignore[attr-defined]  # Python would wait for its threads too.
    except errors.OpError as error:
        print(f"headrace profile: {error.message}", file=sys.stderr)
        return 1
    sys.stdout.write(f"\n{report.text(given.top)}\n\nThe report is in {given.output}\n")  # At once, for `| head`.
    return status


if __name__ == "__main__":
    sys.exit(_profile(_parse(sys.argv[1:])))

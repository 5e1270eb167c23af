"""Run a program, stop at the first op that makes a NaN or an infinity, and explain None gradients and retraces."""

from __future__ import annotations

import argparse
import contextlib
import sys
from typing import Any

_TOPICS = ("none", "retraces", "recompiles", "interpreted")


def _topics(text: str) -> list[str]:
    topics = [] if text == "nothing" else text.split(",")
    if unknown := set(topics) - set(_TOPICS):
        raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(_TOPICS)}")
    return topics


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "headrace debug", "%(prog)s [OPTION ...] (SCRIPT | -m MODULE) [ARGUMENT ...]", __doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("--at-fault", choices=("pdb", "step"), help="open Python's debugger, or the op stepper, at the faulty op")
    add("--step", action="store_true", help="open the op stepper before the first op")
    add("--break", dest="points", action="append", default=[], metavar="WHERE",
        help="open the op stepper at an op's type or name, or at FILE:LINE; may be repeated")  # fmt: skip
    add("--numerics", choices=("masks", "strict", "off"), default="masks",
        help="masks (the default) lets an infinity that the program gave pass; strict stops at that too")  # fmt: skip
    add("--report", type=_topics, default=list(_TOPICS), metavar="TOPICS",
        help=f"some of {','.join(_TOPICS)} (the default is all), or nothing")  # fmt: skip
    add("-m", dest="module", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    add("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _open_pdb(error: Any, op: Any) -> bool:
    """Opens at the user's own frame, where `fault` is the error. Going on from there raises it."""
    import pdb

    from headrace._src.base import source

    print(f"{error.message}\n`fault.inputs` and `fault.outputs` hold the op's arrays. `continue` raises the error.")
    own = source.user_frame(source.capture())
    frame: Any = sys._getframe()
    while frame.f_back and own and (frame.f_code.co_filename, frame.f_lineno) != own[:2]:
        frame = frame.f_back
    debugger = pdb.Pdb(nosigint=True)
    debugger.reset()
    with contextlib.ExitStack() as undo:
        if "fault" not in frame.f_builtins:
            frame.f_builtins["fault"] = error
            undo.callback(frame.f_builtins.pop, "fault")
        debugger.interaction(frame, None)
    return False


def _show_error(kind: Any, error: Any, _: Any) -> None:
    from headrace._src.base.tracebacks import hide_own_frames

    hide_own_frames(error)
    sys.__excepthook__(kind, error, error.__traceback__)


def main(arguments: list[str]) -> int:
    """Runs the program in this process, and returns its exit code."""
    parser = _parser()
    options = parser.parse_args(arguments)
    program = options.program if options.module is None else ["-m", *options.module, *options.program]
    if program[:1] == ["--"]:
        del program[0]
    if program in ([], ["-m"]):
        parser.error("name a script, or a module after -m")
    if options.at_fault and options.numerics == "off" or not all(map(str.strip, options.points)):
        parser.error("--at-fault needs numerics to be checked, and --break needs a place")

    from headrace._src.cli.script import run_script
    from headrace._src.core.watching import watching
    from headrace._src.debugger.gradients import NoneWatcher
    from headrace._src.debugger.monitor import Monitor, tell
    from headrace._src.debugger.prompt import Prompt
    from headrace._src.debugger.stepping import Breakpoint
    from headrace._src.hosting import alias
    from headrace._src.runtime.numerics import Checker

    alias.install()
    alias.pass_to_children()
    sys.excepthook = _show_error
    prompt, monitor, checker = Prompt(), Monitor(options.report), Checker(masks=options.numerics == "masks")
    prompt.stepping.breakpoints += map(Breakpoint, options.points)
    prompt.stepping.go("step" if options.step else "continue")
    checker.on_fault = {"pdb": _open_pdb, "step": prompt.at_fault}.get(options.at_fault)
    checker.pauses = checker.on_fault is not None
    with contextlib.ExitStack() as watchers:
        if options.step or options.points or options.at_fault == "step":
            watchers.enter_context(watching(prompt.stepping))  # It comes first, so it has the faulty op's results.
        if options.numerics != "off":
            watchers.enter_context(watching(checker))
        if "none" in options.report:
            watchers.enter_context(NoneWatcher(tell).kept())
        watchers.enter_context(watching(monitor))
        status = run_script(program)
    monitor.finish()
    for point in prompt.stepping.breakpoints:
        if not point.hits:
            tell(f"No op matched the breakpoint {point.where}.")
    return status

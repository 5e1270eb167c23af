"""The prompt at which `headrace debug` steps through ops."""

from __future__ import annotations

import cmd
import sys
from typing import Any

import numpy as np

from headrace._src.base import source
from headrace._src.base.summaries import summarize
from headrace._src.core.watching import stack_of
from headrace._src.debugger.stepping import Breakpoint, Stepping, as_value
from headrace._src.runtime.numerics import argument_names

_SHORT = {"s": "step", "n": "next", "o": "out", "c": "continue", "b": "break", "p": "print", "i": "inputs",
          "t": "tensors", "w": "where", "l": "list", "q": "quit", "h": "help"}  # fmt: skip
_NEARBY = 5


class _Names(dict[str, Any]):
    """What an expression sees: tensors by name, after the names that it is given."""

    def __init__(self, stepping: Stepping, given: dict[str, Any]) -> None:
        super().__init__(given)
        self._stepping = stepping

    def __missing__(self, name: str) -> Any:
        return self._stepping.tensor(name)


class Prompt(cmd.Cmd):
    prompt = "(headrace) "

    def __init__(self) -> None:
        super().__init__()
        self.stepping = Stepping(self._pause)
        self._how = "continue"

    def _pause(self) -> None:
        if self._how != "continue" and self.stepping.last:
            self._show_results()
        print(f"-> {self._title()}\n{source.describe(stack_of(self.stepping.scopes[-1].op))}")
        self._converse()

    def at_fault(self, error: Any, op: Any) -> bool:
        """Returns whether to let the op pass, as stepping on from it does."""
        if not self.stepping.is_here():
            return False
        print(
            f"{error.message}\n-> {self._title()} has just run. `step` goes past it, and `continue` raises the error."
        )
        self._converse()
        return self._how != "continue"

    def _converse(self) -> None:
        stepping = self.stepping
        thread, stepping.thread = stepping.thread, None  # An op in an expression is not the program's.
        try:
            self.cmdloop()
        finally:
            stepping.thread = thread
        stepping.go(self._how)

    def _title(self) -> str:
        op = self.stepping.current()
        name, within = f" {op.name!r}" if op.name else "", f", in {op.gradient}" if op.gradient else ""
        return f"{op.type}{name} ({', '.join(op.inputs)}){within}"

    def _show_results(self) -> None:
        op, results = self.stepping.last or (None, ())
        for at, result in enumerate(results):
            print(f"   {op.name or op.type}:{at}: {summarize(result)}")  # type: ignore[union-attr]

    def precmd(self, line: str) -> str:
        word, _, rest = line.strip().partition(" ")
        return f"{_SHORT.get(word, word)} {rest}".strip()

    def default(self, line: str) -> None:
        print(f"There is no command {line.split()[0]!r}. Try `help`.")

    def _go(self, how: str) -> bool:
        self._how = how
        return True

    def do_step(self, _: str) -> bool:
        """step (s): run one op, or enter its loop or branch"""
        return self._go("step")

    def do_next(self, _: str) -> bool:
        """next (n): run one op, with all of its loop or branch"""
        return self._go("next")

    def do_out(self, _: str) -> bool:
        """out (o): run to the end of this loop, branch or function"""
        return self._go("out")

    def do_continue(self, _: str) -> bool:
        """continue (c): run to the next breakpoint"""
        return self._go("continue")

    def do_break(self, where: str) -> None:
        """break (b) [TYPE | NAME | FILE:LINE]: stop before those ops, where * matches anything; or list breakpoints"""
        points = self.stepping.breakpoints
        points += [Breakpoint(where)] if where else []
        for at, point in enumerate(points, 1):
            print(f"{at}: {point.where}, hit {point.hits} times")

    def do_clear(self, number: str) -> None:
        """clear [NUMBER]: remove one breakpoint, or all"""
        points = self.stepping.breakpoints
        if number and number not in map(str, range(1, len(points) + 1)):
            print(f"There is no breakpoint {number}.")
        else:
            points[:] = [point for at, point in enumerate(points, 1) if number and str(at) != number]

    def do_inputs(self, _: str) -> None:
        """inputs (i): summarize this op's inputs"""
        scope = self.stepping.scopes[-1]
        for name, x, value in zip(argument_names(scope.op), scope.op.inputs, scope.inputs):
            print(f"{name}{f' ({x.name})' if scope.op.name else ''}: {summarize(value)}")

    def do_tensors(self, part: str) -> None:
        """tensors (t) [TEXT]: summarize this graph's tensors so far, or those with TEXT in their names"""
        for name, value in self.stepping.tensors().items():
            if part in name:
                print(f"{name}: {summarize(value)}")

    def do_print(self, text: str) -> None:
        """print (p) NAME | EXPRESSION: show a tensor, or Python over tensors, `inputs`, `outputs`, `tensor` and `np`"""
        stepping = self.stepping
        given = {
            "np": np, "tensor": stepping.tensor, "inputs": list(map(as_value, stepping.scopes[-1].inputs)),
            "outputs": list(map(as_value, stepping.last[1] if stepping.last else ())),
        }  # fmt: skip
        names = _Names(stepping, given)
        try:
            try:
                value = names[text]
            except KeyError:
                value = eval(text, dict(given), names)
            print(value)
        except SyntaxError:
            print(f"{text!r} is neither a tensor that has been computed nor an expression. `tensors` lists them.")
        except Exception as error:
            print(f"{type(error).__name__}: {error}")

    def do_where(self, _: str) -> None:
        """where (w): show the graphs around this op, and the calls that made it"""
        stack = stack_of(self.stepping.scopes[-1].op)
        print(*self.stepping.where(), *reversed(source.own_frames(stack) or stack[:1]), sep="\n")

    def do_list(self, _: str) -> None:
        """list (l): show the ops before and after this one"""
        scope = self.stepping.scopes[-1]
        ops = [step.op for step in scope.executor.schedule.steps] if scope.op.name else [scope.op]
        at = ops.index(scope.op)
        for op in ops[max(at - _NEARBY, 0) : at + _NEARBY + 1]:
            operands = ", ".join(x.name for x in op.inputs) if op.name else "..."
            print(f"{'->' if op is scope.op else '  '} {op.name or 'result'} = {op.type}({operands})")

    def do_help(self, _: str) -> None:
        """help (h): list the commands. An empty line repeats the last one"""
        print(
            *(each.__doc__ for name, each in vars(Prompt).items() if name.startswith("do_") and each.__doc__), sep="\n"
        )

    def do_quit(self, _: str) -> None:
        """quit (q): end the program"""
        sys.exit(1)

    def do_EOF(self, _: str) -> bool:
        print()
        self.stepping.breakpoints.clear()
        return self._go("continue")

"""Finds where the path from a source to a target breaks, for a gradient that is None."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from headrace._src.base import dtypes, source
from headrace._src.core import registry
from headrace._src.core.backprop import differentiable, forward_stack
from headrace._src.core.operation import Record
from headrace._src.core.tensor import EagerTensor
from headrace._src.debugger.history import History, path_between
from headrace._src.debugger.reports import Finding, Report, finding
from headrace._src.tracing.questions import Question
from headrace._src.tracing.recorder import recording
from headrace._src.tracing.tape import GradientTape, differentiate

_MEASURES = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "VariableShape")
_MOST_CAUSES = 3
Cause = tuple[str, str, source.Stack]  # A kind, a clause that follows "because", and the line.


def _has_no_gradient(record: Record) -> bool:
    backward = record.definition.backward
    return record.gradient is None and (backward is None or backward.__module__ == registry.__name__)


def _dependents(records: Sequence[Record], keys: set[int]) -> set[int]:
    found = set(keys)
    for record in records:
        if any(x._key in found for x in record.inputs):
            found.update(y._key for y in record.outputs)
    return found


class _Paths:
    """The records that lie between sources and targets, and how far along them a gradient could pass."""

    def __init__(self, records: Sequence[Record], sources: Sequence[Any], targets: Sequence[Any]) -> None:
        self.starts = {x._key for x in sources}
        dependent, self.useful = _dependents(records, self.starts), {y._key for y in targets}
        self.records: list[Record] = []
        for record in reversed(records):
            if any(y._key in self.useful and y._key in dependent for y in record.outputs):
                self.records.append(record)
                self.useful.update(x._key for x in record.inputs)
        self.records.reverse()
        self.open, self.blockers = set(self.starts), []
        for record in self.records:
            if any(x._key in self.open for x in record.inputs):
                passed = {y._key for y in record.outputs if y._key in self.useful and differentiable(y)}
                if passed and not _has_no_gradient(record):
                    self.open |= passed
                else:
                    self.blockers.append(record)

    def causes(self) -> Iterator[Cause]:
        """Those of the ops that plainly block the way. An op that only measures a tensor comes last."""
        for record in sorted(self.blockers, key=lambda record: record.type in _MEASURES):
            yield from self.inside(record) or [_blocked(record)]

    def inside(self, record: Record) -> list[Cause]:
        """The causes within a function's call, a branch or a loop's body."""
        graphs = [record.called] if hasattr(record, "called") else getattr(record, "subgraphs", [])
        found: list[Cause] = []
        for graph in graphs:
            if graph is not record.attrs.get("cond"):
                pairs = zip(graph.inputs[::-1], record.inputs[::-1])
                targets = [inner for inner, y in zip(graph.outputs, record.outputs) if y._key in self.useful]
                paths = _Paths(graph.operations, [inner for inner, x in pairs if x._key in self.open], targets)
                found += [*paths.causes(), *(cause for each in paths.records for cause in paths.inside(each))]
        return found


def _blocked(record: Record) -> Cause:
    kind, stack, dtype = record.type, forward_stack(record), record.outputs[0].dtype.name
    if kind == "StopGradient":
        return "stop_gradient", "its path to the target goes through tf.stop_gradient", stack
    if kind in _MEASURES:
        return "shape_only", f"{kind} uses its shape alone", stack
    if kind == "Cast":
        return "cast", f"its path to the target goes through a cast to {dtype}, and only floats have gradients", stack
    if "PyFunc" in kind and _has_no_gradient(record):
        return "numpy", "its path to the target goes through tf.numpy_function; tf.py_function has a gradient", stack
    why = "is not differentiable" if any(map(differentiable, record.outputs)) else f"gives {dtype}, so has no gradient"
    return "not_differentiable", f"its path to the target goes through {kind}, which {why}", stack


def _refusals(paths: _Paths, visited: Collection[Record]) -> list[Cause]:
    """The ops that a gradient reached, and that did not hand it on toward the source."""
    reached = {y._key for record in paths.records if record in visited for y in record.outputs}
    found = []
    for record in paths.records:
        stuck = [at for at, x in enumerate(record.inputs) if x._key in paths.open and x._key not in reached]
        if record in visited and stuck and record not in paths.blockers:
            if inside := paths.inside(record):
                found += inside
            elif hasattr(record, "called") or getattr(record, "subgraphs", None):
                text = "the function, loop or branch that takes it does not compute the target from it"
                found.append(("unused", text, forward_stack(record)))
            elif record.gradient is not None and record.type == "IdentityN":
                found.append(("custom_gradient", "a custom gradient returns None for it", forward_stack(record)))
            else:
                text = f"its path to the target goes through {record.type}, which has no gradient for input {stuck[0]}"
                found.append(("not_differentiable", text, forward_stack(record)))
    return found


def _unwatched(question: Question, x: Any) -> Cause | None:
    variable = x._variable and x._variable()
    if question.watched is None or x._key in question.watched:
        return None
    if variable is None:
        return "unwatched", "the tape does not watch it: it is a tensor, so it needs tape.watch before its use", ()
    if not variable.trainable:
        return "unwatched", "the tape does not watch it: it is not trainable, so it needs tape.watch", ()
    if not question.watches_variables:
        return "unwatched", "the tape does not watch it: with watch_accessed_variables=False it needs tape.watch", ()
    return None


def _off_tape(kind: str, name: str, stack: source.Stack) -> Cause:
    if kind == "assign":
        text = f"its path to the target goes through an assignment to the variable {name!r}, which no gradient crosses"
        return "assign", text, stack
    what = "a call of a tf.function" if kind == "call" else kind
    text = f"{what}, on its path to the target, ran outside the tape: before it watched, or while it was not recording"
    return "outside_tape", text, stack


def _gap_in_graph(question: Question, x: Any) -> Cause | None:
    """A graph has every op, so a path that the tape lacks can be found there."""
    came: dict[int, tuple[Any, int] | None] = {x._key: None}
    for op in question.operations:
        key = next((each._key for each in op.inputs if each._key in came), None)
        if key is not None:
            written = [] if op.outputs else [each for each in op.inputs[:1] if each.dtype is dtypes.resource]
            for y in (*op.outputs, *written):
                came.setdefault(y._key, (op, key))
    step = next((came[y._key] for y in question.targets if came.get(y._key)), None)
    on_tape, first = set(question.records), None
    while step is not None:
        op, key = step
        first = op if op not in on_tape or not op.outputs else first
        step = came[key]
    if first is None:
        return None
    if question.watched is None and first.outputs:
        return "stop_gradient", f"{first.name}, on its path to the target, is among `stop_gradients`", first.stack
    if first.outputs:
        return _off_tape(first.type, "", first.stack)
    variable = first.inputs[0]._variable and first.inputs[0]._variable()
    return _off_tape("assign", getattr(variable, "name", ""), first.stack)


def _gap_in_history(question: Question, x: Any, history: History) -> Cause | None:
    start, ends = history.of(x._array), [history.of(y._array) for y in question.targets]
    computed = [record for record in question.records if record.type != "ReadVariableOp"]
    on_tape = {history.of(y._array) for record in computed for y in record.outputs}
    for end in ends:
        for made in path_between(start, end):
            if made not in on_tape:
                return _off_tape(made.kind, made.name, made.stack)
    dependent = _dependents(question.records, {x._key})
    tensors = [y for record in question.records for y in record.outputs if y._key in dependent]
    exits = [made.exit for made in (start, *(history.of(y._array) for y in tensors)) if made.exit is not None]
    exits = [each for each in exits if each.serial < max(end.serial for end in ends)]
    if not exits:
        return None
    last = max(exits, key=lambda each: each.serial)
    return "numpy", f"its value leaves the tape through {last.kind}, and no op leads from it to the target", last.stack


def _dead_end(question: Question, x: Any, certain: bool) -> Cause:
    """`certain` says that every op was seen, so none outside the tape can be the link."""
    dependent = _dependents(question.records, {x._key})
    users = [record for record in question.records if any(each._key in dependent for each in record.inputs)]
    more = "" if certain else " (`headrace debug` and `none_gradients` see what happens off the tape)"
    if not users and certain:
        return "unused", "the target is not computed from it", ()
    if not users:
        return "unused", f"nothing used it while the tape recorded: it is unused, or used outside the tape{more}", ()
    ways = "" if certain else ": it is unused, or goes on through .numpy(), an assignment or ops outside the tape"
    text = f"its path ends at {users[-1].type}, whose result does not lead to the target{ways}{more}"
    return "dead_end", text, forward_stack(users[-1])


def _causes(question: Question, x: Any, history: History | None) -> list[Cause]:
    dtype = x._handle.dtype if x.dtype is dtypes.resource and x._handle else x.dtype
    if dtype not in dtypes.INEXACT and dtype.is_numpy_compatible:
        return [("dtype", f"it is {dtype.name}, and only floats have gradients", ())]
    paths = _Paths(question.records, [x], question.targets)
    found = [*_refusals(paths, question.visited), *paths.causes()]
    eager = all(type(each) is EagerTensor for each in (x, *question.targets)) and not question.operations
    gap = _gap_in_history(question, x, history) if eager and history and question.targets else None
    gap = gap or _gap_in_graph(question, x)
    if unwatched := _unwatched(question, x):
        return [(*unwatched[:2], gap[2] if gap else ()), *found]
    if blocking := [cause for cause in found if cause[0] != "shape_only"]:
        return blocking + [gap] if gap and gap[0] != "numpy" else blocking
    if gap or found:
        return [gap] if gap else found
    if not any(map(differentiable, question.targets)):
        return [("dtype", "the target is not a float, and only floats have gradients", ())]
    return [_dead_end(question, x, history is not None or not eager)]


def explain(question: Question, history: History | None = None) -> list[Finding]:
    """A finding for each cause of each None. Without a line of its own, one shows where the gradient was asked for."""
    findings = []
    for name, x in question.sources:
        for kind, text, stack in list(dict.fromkeys(_causes(question, x, history)))[:_MOST_CAUSES]:
            ending = ":" if stack else ". It was asked for at:" if question.stack else "."
            sentence = f"The gradient for {name} is None because {text}{ending}"
            findings.append(finding(kind, sentence, stack or question.stack))
    return findings


def why_none(tape: GradientTape, target: Any, sources: Any) -> Report:
    """Explains each None that `tape.gradient(target, sources)` gives. Call it before or after; it uses up no tape."""
    if not isinstance(tape, GradientTape):
        raise TypeError(f"why_none takes a GradientTape, a target and sources, but got {type(tape).__name__} first.")
    recorder = tape._recorder or tape._spent
    if recorder is None:
        raise RuntimeError("This tape has no records: it never recorded, or has already given gradients with no None.")
    records = recorder.records.copy()
    with recording():
        question = Question.of(
            records, recorder, target, sources, differentiate(records, target, sources, None, "none")
        )
    return Report("No gradient is None.", explain(question._replace(stack=())))


class NoneWatcher(History):
    """Explains each None as it is found, or for a traced function as it first runs, once for each line and source."""

    def __init__(self, tell: Callable[[Finding], None]) -> None:
        super().__init__()
        self._tell = tell
        self._seen: set[Any] = set()

    def found_none(self, question: Question) -> None:
        fresh = [(name, x) for name, x in question.sources if (question.stack[:4], name) not in self._seen]
        self._seen.update((question.stack[:4], name) for name, _ in fresh)
        for each in explain(question._replace(sources=fresh), self):
            self._tell(each)

    def enter(self, executor: Any, arrays: Sequence[Any]) -> None:
        super().enter(executor, arrays)
        steps = executor.schedule.steps
        for question in getattr(steps[0].op.graph, "none_gradients", ()) if steps else ():
            self.found_none(question)


def none_gradients(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls the function, and explains each gradient within it that is None. It also sees what happens off the tape."""
    findings: list[Finding] = []
    with NoneWatcher(findings.append).kept():
        function(*args, **kwargs)
    return Report("No gradient is None.", findings)

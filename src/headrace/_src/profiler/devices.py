"""What XLA's devices did. JAX's profiler records it during a session, and its events are matched to our launches."""

from __future__ import annotations

import bisect
import collections
import functools
import sys
import tempfile
import threading
import types
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from headrace._src.backends.xla import client
from headrace._src.base import traceme
from headrace._src.core import placement
from headrace._src.prims.ir import Block, sub_blocks
from headrace._src.profiler.kernels import Tally
from headrace._src.profiler.probes import Probes, caller_of
from headrace._src.profiler.spans import HOST, Label, Row, Span
from headrace._src.profiler.work import KernelWork, Op, joined, op_of
from headrace._src.protos import profile as messages
from headrace._src.runtime.launch import Launch

# JAX keeps every event until it stops, so it is stopped early. A program makes at most about one for each op.
MOST_OPS = 200_000
_EVENTS_OF_LAUNCH = 8
_LOOK_BACK = 256  # Launches that may be queued ahead of a device.
_LINKS = ("_p", "_pt", "_c", "_ct", "_src")
_LAUNCH = "XLA launch"


class _Launched(NamedTuple):
    start: int
    link: int
    caller: Op
    ops: dict[str, Any]  # By `name:Type`, as the program's primitives are labelled.


def _ops_in(block: Block) -> Iterator[tuple[str, Any]]:
    """The ops themselves would keep their graph, and so its variables, alive."""
    for node in block.nodes:
        if node.origin:
            op = node.origin[0]
            yield f"{op.name or op.type}:{op.type}", types.SimpleNamespace(name=op.name, type=op.type, stack=op.stack)
        for inner in sub_blocks(node):
            yield from _ops_in(inner)


class DeviceTracer:
    """Records launches and waits. If it is `deep`, JAX's profiler runs too, from when a device is first in use."""

    def __init__(self, probes: Probes, deep: bool) -> None:
        self.warnings: list[str] = []
        self.space: Any = None
        self.launched: list[_Launched] = []
        self._probes, self._may_start, self._lock = probes, deep, threading.RLock()
        self._launched_ops = 0
        self._kind = "device" if deep else "launch"  # The time of the first kind is counted from the device's events.
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._places: dict[Any, Any] = {}  # Each with its latest result, which is kept so that it can be waited for.
        self._ops: weakref.WeakKeyDictionary[Launch, dict[str, Any]] = weakref.WeakKeyDictionary()
        probes.span(Launch, "__init__", "compiling", lambda *_: "compile with XLA")
        probes.span(client, "wait", self._kind, lambda *_: "wait for the device")
        probes.wrap(Launch, "__call__", self._launch)
        if placement.Layout.in_use:  # Starting would otherwise fix the number of devices too early.
            self._start()

    def _start(self) -> None:
        with self._lock:
            if self._may_start:
                self._may_start = False
                options = client.jax.profiler.ProfileOptions()
                options.host_tracer_level, options.python_tracer_level = 1, 0
                folder = tempfile.TemporaryDirectory(prefix="headrace-profile-")
                try:
                    client.jax.profiler.start_trace(folder.name, profiler_options=options)
                    self._folder = folder
                except RuntimeError as error:
                    self.warnings.append(f"There is no device activity, as JAX's profiler could not start: {error}")

    def stop(self) -> None:
        with self._lock:
            folder, self._folder, self._may_start = self._folder, None, False
            if folder is None:
                return
            for place in list(self._places):
                for array in client.jax.live_arrays(place.device.platform):
                    try:
                        array.block_until_ready()
                    except RuntimeError:  # It has been donated since, or holds an error that its user will see.
                        continue
            self._places = dict.fromkeys(self._places)
            with folder:
                client.jax.profiler.stop_trace()
                for path in Path(folder.name).rglob("*.xplane.pb"):
                    self.space = messages.XSpace.FromString(path.read_bytes())

    def _launch(self, line: traceme.Line, original: Any, launch: Launch, /, *args: Any) -> Any:
        caller, link = caller_of(sys._getframe(2)), traceme.new_link()
        with self._lock:
            self._start()
            if launch.place not in self._places:
                self._places[launch.place] = None
                self._probes.span(launch.place, "fetch", self._kind, lambda *_: "wait for the device")
            if self._folder is not None and self._launched_ops >= MOST_OPS:
                self.stop()
                self.warnings.append(
                    f"The devices' record was full after {len(self.launched):,} launches, so their later activity was "
                    "dropped, from the totals too."
                )
            if self._folder is not None:
                if launch not in self._ops:
                    self._ops[launch] = dict(_ops_in(launch.program._translation._block))
                self._launched_ops += len(self._ops[launch]) + _EVENTS_OF_LAUNCH
                self.launched.append(_Launched(traceme.now(), link, caller, self._ops[launch]))
        site = line.site(self._kind, f"XLA program on {launch.place.kind}:{launch.place.index}", caller.place)
        opened = line.open(site)
        try:
            with client.jax.profiler.TraceAnnotation(_LAUNCH, link=link):
                results = original(launch, *args)
            self._places[launch.place] = results[:1]
            return results
        finally:
            line.close(site, opened, {"_p": link})


def _stats(plane: Any, stats: Any) -> dict[str, Any]:
    found = {}
    for stat in stats:
        if kind := stat.WhichOneof("value"):
            value = plane.stat_metadata[stat.ref_value].name if kind == "ref_value" else getattr(stat, kind)
            found[plane.stat_metadata[stat.metadata_id].name] = value
    return found


def _op_names(space: Any) -> dict[tuple[Any, str], list[str]]:
    """The labels that went into each of XLA's instructions, a product's first, by program and instruction."""
    names = {}
    for plane in space.planes:
        for described in plane.event_metadata.values() if plane.name == "/host:metadata" else ():
            stats = _stats(plane, described.stats)
            module = messages.HloProto.FromString(stats.get("Hlo Proto", b"")).hlo_module
            bodies = {computation.id: computation.instructions for computation in module.computations}
            for instruction in (x for body in bodies.values() for x in body):
                fused = instruction.called_computation_ids if instruction.opcode == "fusion" else ()
                parts = [instruction, *(x for called in fused for x in reversed(bodies[called]))]
                parts.sort(key=lambda x: x.opcode not in ("dot", "convolution"))
                found = list(dict.fromkeys(filter(None, (x.metadata.op_name for x in parts))))
                names[stats.get("program_id"), _plain(instruction.name)] = found
    return names


def _plain(name: str) -> str:
    """A GPU's kernel is named after its instruction, in this form."""
    return name.replace(".", "_").replace("-", "_")


@functools.lru_cache(4096)
def _labels(op_name: str) -> list[str]:
    """What the innermost `name:Type` may be in `jit(program)/loop:While/body/name:Type/add`, longest first."""
    parts = op_name.split("/")
    last = max((at for at, part in enumerate(parts) if ":" in part.rstrip(":")), default=-1)
    return ["/".join(parts[first : last + 1]) for first in range(last + 1)]


class Activity:
    """A tracer's events from `zero` on, which is `epoch` on the calendar.

    `planes` are JAX's own for the devices, moved to our clock. `rows` show them and XLA's threads.
    """

    def __init__(self, tracer: DeviceTracer, zero: int, epoch: int) -> None:
        space = messages.XSpace()
        space.CopyFrom(tracer.space)
        task = [_stats(plane, plane.stats) for plane in space.planes if plane.name == "Task Environment"]
        self._shift = (task[0].get("profile_start_time", 0) if task else 0) - epoch
        self._names = _op_names(space)
        self._launched = [x._replace(start=x.start - zero) for x in tracer.launched]
        self._by_link = {x.link: x for x in self._launched}
        self._known: dict[Any, _Launched] = {}  # By correlation id on a GPU, and by run on the CPU.
        self._tallies: dict[Any, list[Any]] = {}
        self._label = functools.cache(Label)
        self.planes = [x for x in space.planes if x.name.startswith("/device:") or x.name == "/host:metadata"]
        self.rows = [self._row(x, line) for x in space.planes if x.name == HOST for line in x.lines]
        self.rows += [self._row(plane, line) for plane in self.planes for line in plane.lines]
        self.rows = [row for row in self.rows if row.spans]
        for line in (line for plane in self.planes for line in plane.lines):
            line.timestamp_ns += self._shift
        self.tallies = [Tally(work, None, None, *figures) for work, *figures in self._tallies.values()]

    def _row(self, plane: Any, line: Any) -> Row:
        on_host, spans = plane.name == HOST, []
        shared = {number: _stats(plane, x.stats) for number, x in plane.event_metadata.items()}
        for event in line.events:
            name = plane.event_metadata[event.metadata_id].name
            start = line.timestamp_ns + self._shift + event.offset_ps // 1000
            stats = {**shared[event.metadata_id], **_stats(plane, event.stats)}
            # Of what XLA does on the host, only kernels and what leads from a launch to one are kept.
            if start >= 0 and (not on_host or name == _LAUNCH or "hlo_op" in stats or "correlation_id" in stats):
                stats = {key: value for key, value in stats.items() if key not in _LINKS and type(value) is not bytes}
                if name == _LAUNCH:
                    stats = {"_c": stats["link"]}
                spans.append(Span(self._label("xla", name), start, start + event.duration_ps // 1000, stats))
        title = f"XLA {line.name.partition('/')[0]}" if on_host else f"{plane.name.partition(':')[2]} {line.name}"
        row = Row(title, spans, plane.name).nest()
        inner: collections.Counter[Span | None] = collections.Counter()
        for span in spans:
            inner[span.parent] += span.end - span.start
        for span in list(spans):
            stats = span.metadata or {}
            if on_host and "correlation_id" in stats:
                around = next((x.metadata["_c"] for x in span.ancestors() if x.metadata and "_c" in x.metadata), None)
                if around in self._by_link:
                    self._known[stats["correlation_id"]] = self._by_link[around]
            elif ("hlo_op" in stats) if on_host else line.name.startswith(("Stream", "XLA Ops")):
                self._add_kernel(row, span, span.end - span.start - inner[span])
        row.spans.sort(key=lambda span: span.label.kind != "op")  # An op goes around a kernel of its own length.
        return row.nest()

    def _add_kernel(self, row: Row, span: Span, own: int) -> None:
        stats, name = span.metadata or {}, span.label.name
        keys = [(stats.get("program_id"), _plain(str(x))) for x in (stats.get("hlo_op"), name)]
        op_names = next(filter(None, map(self._names.get, keys)), None) or [str(stats.get("name", ""))]
        launched = self._launch_of(stats, span.start, op_names)
        caller, made = (launched.caller, launched.ops) if launched else (Op("", "", None), {})
        found = [next((made[x] for x in _labels(op_name) if x in made), None) for op_name in op_names]
        ops = list(dict.fromkeys(op_of(op, caller) for op in found if op)) or [Op(name, "XLA", caller.place)]
        if (name, *ops) not in self._tallies:
            is_eager = not any(op.name for op in found if op) and bool(caller.type)
            work = KernelWork(f"{joined(ops)} ({name})", 0, 0, [(ops[0], 1.0)], is_eager)
            self._tallies[name, *ops] = [work, -1, 0, 0]
        tally = self._tallies[name, *ops]
        tally[2:] = tally[2] + 1, tally[3] + own
        span.label = self._label("kernel", name, ops[0].place)
        link = {"_c": launched.link} if launched else None
        row.spans.append(Span(self._label("op", ops[0].name, ops[0].place, ops[0].type), span.start, span.end, link))

    def _launch_of(self, stats: dict[str, Any], start: int, op_names: list[str]) -> _Launched | None:
        """A GPU says which launch it was. Elsewhere it is taken to be the latest one that has the op."""
        run = stats.get("correlation_id", (stats.get("program_id"), stats.get("run_id", start)))
        if run not in self._known:
            after = bisect.bisect(self._launched, start, key=lambda launched: launched.start)
            recent = self._launched[max(after - _LOOK_BACK, 0) : after][::-1]
            labels = [label for op_name in op_names for label in _labels(op_name)]
            found = next((x for x in recent if any(label in x.ops for label in labels)), None)
            if found is None:
                return recent[0] if recent else None
            self._known[run] = found
        return self._known[run]

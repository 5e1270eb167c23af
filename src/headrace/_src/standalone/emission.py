"""Turns a prepared plan into one object file: its kernels, straight calls to them, and its weights."""

from __future__ import annotations

import hashlib
import string
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from headrace._src.backends.cpu import assembler, driver, products
from headrace._src.backends.cpu.position import Code
from headrace._src.backends.cpu.target import Target
from headrace._src.base.memory import ALIGNMENT
from headrace._src.compiler.kernels import Kernel, Whole
from headrace._src.compiler.memory import Action, Buffer
from headrace._src.standalone import platforms
from headrace._src.standalone.freezing import Frozen
from headrace._src.standalone.weights import Prepared, Store

_MAX_WEIGHT_BYTES = 2000 << 20  # Code reaches its data by 32-bit offsets.
_NULL_STATUS = 1
# The weights are written into the finished object, where this marks their place: as text they would take minutes.
_MARK = hashlib.sha256(b"headrace's weights").digest()


class Built(NamedTuple):
    code: bytearray
    workspace_bytes: int
    stored_bytes: int
    kernels: int


class _Unknown:
    """Stands in a check's message for a value that only the failing run has."""

    def __format__(self, _: str) -> str:
        return "?"

    def __repr__(self) -> str:
        return "?"


def _message(step: Whole) -> str:
    text = step.node.params["message"].format(*[_Unknown()] * len(step.node.operands), position="")
    op = step.node.origin[0] if step.node.origin else None
    return text if op is None else f"{text} [Op:{op.type}] (node {op.name!r})"


def _escaped(data: bytes) -> str:
    return "".join(f"\\{byte:02X}" for byte in data)


def _text(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


class _Writer:
    """Writes the function that runs the plan. Its workspace is scratch memory for each thread, then the arena."""

    def __init__(self, frozen: Frozen, prepared: Prepared, target: Target) -> None:
        self.frozen, self.prepared, self.target = frozen, prepared, target
        self.store, self.lines = Store(), list[str]()
        self.kernels: dict[str, tuple[str, Code, list[int]]] = {}
        self.messages = {"no error": 0, "a pointer is null": _NULL_STATUS}
        actions = prepared.plan.actions
        multiplies = any(isinstance(action.subject, Kernel) and action.subject.product for action in actions)
        self.scratch_bytes = products.SCRATCH_BYTES if multiplies else ALIGNMENT
        self._labels = {action: f"action{at}" for at, action in enumerate(actions)}
        self._most_arguments = 1
        # The state is a C struct, in which each array is aligned as its elements are.
        self.offsets, end = [], 0
        for port in frozen.state:
            self.offsets.append(end + -end % port.value.itemsize)
            end = self.offsets[-1] + max(port.value.size, 1) * port.value.itemsize
        self._homes = [
            *((f"%input{at}", 0) for at in range(len(frozen.inputs))),
            *(("%state", offset) for offset in self.offsets),
            *((f"%output{at}", 0) for at in range(len(frozen.outputs))),
        ]
        for action in actions:
            self.lines += [f"  br label %{self._labels[action]}", f"{self._labels[action]}:"]
            self._act(action)

    def _value(self, text: str) -> str:
        self.lines.append(f"  %v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def _pointer(self, buffer: Buffer, shift: int = 0) -> str:
        if buffer.home is None:
            base, offset = "%scratch", self.scratch_bytes * self.target.threads
        elif isinstance(buffer.home, int):
            base, offset = self._homes[buffer.home]
        else:
            base, offset = "@weights", self.store.place(buffer.home)
        return self._value(f"getelementptr i8, ptr {base}, i64 {offset + buffer.offset + shift}")

    def _go_on_if(self, condition: str, otherwise: str) -> None:
        label = f"after{len(self.lines)}"
        self.lines += [f"  br i1 {condition}, label %{label}, label %{otherwise}", f"{label}:"]

    def _act(self, action: Action) -> None:
        subject, buffers = action.subject, list(action.buffers.values())
        if action.kind == "jump":
            flag = buffers and self._value(f"load i8, ptr {self._pointer(buffers[0])}")
            self._go_on_if(self._value(f"icmp eq i8 {flag}, {action.unless}") if flag else "0", self._labels[subject])
        elif action.kind == "copy":
            source, target = map(self._pointer, buffers)
            self._value(f"call ptr @memcpy(ptr {target}, ptr {source}, i64 {buffers[0].nbytes})")
        elif action.kind == "run" and isinstance(subject, Whole) and subject.node.prim == "check":
            status = self.messages.setdefault(_message(subject), len(self.messages))
            flags, count = self._pointer(buffers[0]), subject.operands[0].size
            found = self._value(f"call ptr @memchr(ptr {flags}, i32 0, i64 {count})")
            self._go_on_if(self._value(f"icmp eq ptr {found}, null"), f"status{status}")
        elif action.kind == "run":
            packed = self.prepared.packed.get(action)
            self._launch(action, products.generate_prepacked if packed else assembler.generate, packed)

    def _launch(self, action: Action, write: Callable[[Any, Target], Code], packed: Buffer | None) -> None:
        step, shifts = action.subject.rebased() if isinstance(action.subject, Kernel) else (action.subject, {})
        description, values = step.describe()
        key, values = f"{write.__name__} {description}", [*values, products.PACKED]
        if key not in self.kernels:
            code = write(step, self.target)
            origins = getattr(step, "origins", None) or [None]
            kind = "".join(filter(str.isalnum, origins[0][0].type)) if origins[0] else "kernel"
            self.kernels[key] = f"{kind}.{len(self.kernels)}", code, list(map(values.index, code.arguments))
        name, code, order = self.kernels[key]
        buffers: dict[Any, Any] = {**action.buffers, products.PACKED: packed}
        for slot, at in enumerate(order):
            pointer = self._pointer(buffers[values[at]], shifts.get(values[at], 0))
            self.lines.append(f"  store ptr {pointer}, ptr {self._value(f'getelementptr ptr, ptr %list, i64 {slot}')}")
        self._most_arguments = max(self._most_arguments, len(order))
        tasks = assembler.count_tasks(code.units, code.cycles, self.target.threads)
        if tasks > 1:
            sizes = f"i64 {code.units}, i64 {tasks}, i32 {min(tasks, self.target.threads)}"
            call = f"@share(ptr @{name}, ptr %list, {sizes}, ptr %scratch, ptr %parallel, ptr %pool, i32 %mode)"
        else:
            call = f"@{name}(ptr %list, i64 0, i64 {code.units}, ptr %scratch)"
        self.lines.append(f"  call void {call}")

    def _run(self, name: str) -> list[str]:
        frozen = self.frozen
        sizes = {f"%input{at}": port.shape for at, port in enumerate(frozen.inputs)}
        sizes |= {f"%output{at}": port.shape for at, port in enumerate(frozen.outputs)}
        sizes |= dict.fromkeys(["%state"] * bool(frozen.state) + ["%workspace"], ())
        parameters = ", ".join(f"ptr {x}" for x in sizes)
        general = f"{name}_run_parallel" if self.target.threads > 1 else "run.with.threads"
        lines = [
            f"define signext i32 @{name}_run({parameters}) nounwind {{",
            f"  %status = call i32 @{general}({parameters}, ptr null, ptr null)",
            "  ret i32 %status\n}",
            f"define {'internal' * (self.target.threads == 1)} signext i32 @{general}"
            f"({parameters}, ptr %parallel, ptr %pool) nounwind {{",
            f"  %list = alloca [{self._most_arguments} x ptr]",
            "  %mode = call i32 @flush_subnormals()",
            "  %address = ptrtoint ptr %workspace to i64",
            "  %negated = sub i64 0, %address",
            f"  %slack = and i64 %negated, {ALIGNMENT - 1}",
            "  %scratch = getelementptr i8, ptr %workspace, i64 %slack",
        ]
        for x in (x for x, shape in sizes.items() if 0 not in shape):
            lines += [f"  {x}.null = icmp eq ptr {x}, null"]
            lines += [f"  br i1 {x}.null, label %status{_NULL_STATUS}, label {x}.given", f"{x[1:]}.given:"]
        lines += [*self.lines, "  br label %status0"]
        for status in self.messages.values():
            lines += [f"status{status}:", "  call void @restore_mode(i32 %mode)", f"  ret i32 {status}"]
        return [*lines, "}"]

    def _reset(self, name: str) -> list[str]:
        lines = ["declare ptr @memset(ptr, i32, i64)", f"define void @{name}_reset(ptr %state) nounwind {{"]
        for at, (port, offset) in enumerate(zip(self.frozen.state, self.offsets)):
            lines.append(f"  %field{at} = getelementptr i8, ptr %state, i64 {offset}")
            if any(port.value.tobytes().strip(b"\0")):
                lines.append(f"  %first{at} = getelementptr i8, ptr @weights, i64 {self.store.place(port.value)}")
                lines.append(f"  call ptr @memcpy(ptr %field{at}, ptr %first{at}, i64 {port.value.nbytes})")
            else:
                lines.append(f"  call ptr @memset(ptr %field{at}, i32 0, i64 {port.value.nbytes})")
        return [*lines, "  ret void\n}"]

    def _explain(self, name: str) -> list[str]:
        texts = [text.encode(errors="replace") + b"\0" for text in (*self.messages, "unknown status")]
        lines = [f'@text{at} = private constant [{len(x)} x i8] c"{_escaped(x)}"' for at, x in enumerate(texts)]
        cases = " ".join(f"i32 {at}, label %case{at}" for at in self.messages.values())
        lines += [f"define ptr @{name}_message(i32 signext %status) nounwind {{"]
        lines += [f"  switch i32 %status, label %case{len(self.messages)} [{cases}]"]
        return [*lines, *(f"case{at}:\n  ret ptr @text{at}" for at in range(len(texts))), "}"]

    def text(self, name: str) -> str:
        modes = driver.declarations(self.target)
        lines = [string.Template(_text("support.ll")).substitute(modes=modes, scratch=self.scratch_bytes)]
        lines += [f"declare void @{kernel}(ptr, i64, i64, ptr)" for kernel, _, _ in self.kernels.values()]
        lines += [*self._run(name), *self._explain(name), *(self._reset(name) if self.frozen.state else ())]
        if self.store.size > _MAX_WEIGHT_BYTES:
            raise NotImplementedError(f"The weights take {self.store.size:,} bytes, and an object file holds 2 GB.")
        head, rest = f"[{len(_MARK)} x i8]", f"[{max(self.store.size - len(_MARK), 0)} x i8]"
        first = f'<{{{head} c"{_escaped(_MARK)}", {rest} zeroinitializer}}>'
        lines.append(f"@weights = internal constant <{{{head}, {rest}}}> {first}, align {ALIGNMENT}")
        converts = "+f16c" in self.target.features.split(",") or self.target.triple.startswith(("aarch64", "arm64"))
        if not converts and any("half" in code.text for _, code, _ in self.kernels.values()):
            lines.append(_text("halves.ll"))
        return "\n".join(lines)


def _linked(text: str, kernels: Sequence[tuple[str, Code, Any]], head: str) -> Any:
    context = llvm.create_context()
    module = llvm.parse_assembly(head + text, context)
    for name, code, _ in kernels:
        part = llvm.parse_assembly(head + code.text, context)
        part.get_function("kernel").name = name
        module.link_in(part)
        module.get_function(name).linkage = "internal"
    if "-apple-" in head:  # Apple's tools walk the stack by frame pointers, and its ABI asks for them.
        text = str(module).replace("= { nounwind", '= { "frame-pointer"="non-leaf" nounwind')
        module = llvm.parse_assembly(text, context)
    module.verify()
    return module


def emit(frozen: Frozen, prepared: Prepared, target: Target, name: str) -> Built:
    """Only symbols that start with `name` are visible outside the object."""
    writer, machine = _Writer(frozen, prepared, target), platforms.machine(target)
    head = (
        f'source_filename = "{name}"\ntarget triple = "{target.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    )
    code = bytearray(machine.emit_object(_linked(writer.text(name), list(writer.kernels.values()), head)))
    stored = np.frombuffer(code, np.uint8)[code.index(_MARK) :]
    stored[: len(_MARK)] = 0
    for offset, data in writer.store.pieces:
        stored[offset : offset + data.size] = data
    workspace = ALIGNMENT + writer.scratch_bytes * target.threads + prepared.plan.arena_bytes
    return Built(code, workspace, writer.store.size, len(writer.kernels))

"""The C header of a built model."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from headrace._src.backends.cpu.target import Target
from headrace._src.standalone.freezing import Frozen
from headrace._src.standalone.sources import Port

_TYPES = {"bool": "bool", "float32": "float", "float64": "double", "float16": "uint16_t", "bfloat16": "uint16_t"}
_X86_LEVELS = {"x86-64-v2": ["sse4.2"], "x86-64-v3": ["avx2", "fma", "bmi2"]}
_X86_LEVELS["x86-64-v4"] = ["avx512f", "avx512bw", "avx512dq", "avx512vl"]
_X86_LEVELS["cascadelake"] = [*_X86_LEVELS["x86-64-v4"], "avx512vnni"]


def c_string(text: str | bytes) -> str:
    """A literal that is safe in a comment too: it has no asterisk, trigraph or line break."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return '"' + re.sub(rb"[^\w :./,%+=-]", lambda found: b"\\%03o" % found[0][0], data).decode() + '"'


def identifiers(ports: Sequence[Port]) -> list[str]:
    """Names made of ASCII letters and digits, which differ even as capitals."""
    names: list[str] = []
    for port in ports:
        name = base = "_".join(re.findall("[a-z0-9]+", port.name.lower()))[:100] or "tensor"
        count = 1
        while name in names:
            count += 1
            name = f"{base}_{count}"
        names.append(name)
    return names


def c_type(port: Port) -> str:
    return _TYPES.get(port.dtype.name, f"{port.dtype.name}_t")


def _about(port: Port) -> str:
    return f"{c_string(port.name)}: {port.dtype.name} {list(port.shape)}"


def _ports(prefix: str, kind: str, ports: Sequence[Port]) -> list[str]:
    lines = []
    for name, port in zip(identifiers(ports), ports):
        macro = f"#define {prefix}_{kind.upper()}_{name.upper()}"
        lines += [f"/* {kind.title()} {_about(port)} */", f"{macro}_NAME {c_string(port.name)}"]
        lines += [f"{macro}_SIZE {math.prod(port.shape)}", f"{macro}_RANK {len(port.shape)}"]
        lines += [f"{macro}_SHAPE {{{', '.join(map(str, port.shape))}}}"] * bool(port.shape)
        if port.grid and math.isfinite(port.grid[0]):
            lines.append("/* An element q stands for SCALE * (q - ZERO_POINT). */")
            lines += [f"{macro}_SCALE {port.grid[0]:.8e}f", f"{macro}_ZERO_POINT ({port.grid[1]})"]
        lines.append("")
    return lines


def _state(name: str, ports: Sequence[Port]) -> list[str]:
    fields = [
        f"  {c_type(port)} var_{field}[{max(port.value.size, 1)}]; /* {_about(port)} */"
        for field, port in zip(identifiers(ports), ports)
    ]
    return [
        "/* What the model changes as it runs. A copy carries on from the same point. */",
        f"typedef struct {name}_state {{", *fields, f"}} {name}_state;", "",
        "/* Gives the state the values that were saved. Call it before the first run. */",
        f"void {name}_reset({name}_state *state);", "",
    ]  # fmt: skip


def _parallel(name: str, parameters: str, threads: int) -> list[str]:
    return [
        f"#define {name.upper()}_THREADS {threads}", "",
        "/* Must call task(job, i) once for each i from 0 to count - 1, on any threads, and return when all have.",
        f"   count is at most {name.upper()}_THREADS. */",
        f"typedef void {name}_parallel_for(void *pool, int count, void (*task)(void *job, int i), void *job);", "",
        f"/* Like {name}_run, with the same results, but shares the larger kernels through parallel_for. */",
        f"int {name}_run_parallel({parameters}, {name}_parallel_for *parallel_for, void *pool);", "",
    ]  # fmt: skip


def _supported(name: str, target: Target) -> list[str]:
    tests = " && ".join(f'__builtin_cpu_supports("{feature}")' for feature in _X86_LEVELS[target.cpu])
    return [
        "#if defined(__GNUC__) && defined(__x86_64__)",
        f"/* Whether this processor has the instructions of {target.cpu}, without which the model cannot run. */",
        f"static inline bool {name}_supported(void) {{", f"  return {tests};", "}", "#endif", "",
    ]  # fmt: skip


def write(frozen: Frozen, target: Target, name: str, workspace_bytes: int) -> str:
    prefix = name.upper()
    parameters = ", ".join([
        *(f"const {c_type(port)} *in_{x}" for x, port in zip(identifiers(frozen.inputs), frozen.inputs)),
        *(f"{c_type(port)} *out_{x}" for x, port in zip(identifiers(frozen.outputs), frozen.outputs)),
        *[f"{name}_state *state"] * bool(frozen.state),
        "void *workspace",
    ])  # fmt: skip
    lines = [
        f"/* Written by `headrace build model` for {target.triple} ({target.cpu}). Link with {name}.o and -lm. */",
        f"#ifndef HEADRACE_MODEL_{name}_H", f"#define HEADRACE_MODEL_{name}_H", "",
        "#include <stdbool.h>", "#include <stdint.h>", "",
        "#ifdef __cplusplus", 'extern "C" {', "#endif", "",
        *_ports(prefix, "input", frozen.inputs),
        *_ports(prefix, "output", frozen.outputs),
        "/* Memory that a run works in. It may have any alignment and contents; runs at once need one each. */",
        f"#define {prefix}_WORKSPACE_BYTES {workspace_bytes}", "",
        *(_state(name, frozen.state) if frozen.state else ()),
        f"/* Runs the model, and returns 0 or a status for {name}_message. Arrays are in row-major order, and an",
        "   output must not overlap any other argument. */",
        f"int {name}_run({parameters});", "",
        *(_parallel(name, parameters, target.threads) if target.threads > 1 else ()),
        "/* Says what a status means. The text is never null, and is not to be freed. */",
        f"const char *{name}_message(int status);", "",
        *(_supported(name, target) if target.cpu in _X86_LEVELS else ()),
        "#ifdef __cplusplus", "}", "#endif", "", "#endif", "",
    ]  # fmt: skip
    return "\n".join(lines)

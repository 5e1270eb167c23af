"""The systems and processors that a model can be built for."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import llvmlite.binding as llvm

from headrace._src.backends.cpu.target import Target, host

# Each system's triple and default processor.
SYSTEMS = {
    "x86-64": ("x86_64-unknown-linux-gnu", "x86-64-v3"),
    "x86-64-android": ("x86_64-unknown-linux-android", "x86-64-v2"),
    "x86-64-macos": ("x86_64-apple-macosx10.15", "x86-64-v2"),
    "aarch64": ("aarch64-unknown-linux-gnu", "armv8"),
    "aarch64-android": ("aarch64-unknown-linux-android", "armv8"),
    "aarch64-ios": ("arm64-apple-ios12.0", "armv8"),
    "aarch64-ios-simulator": ("arm64-apple-ios14.0-simulator", "apple-m1"),
    "aarch64-macos": ("arm64-apple-macosx11.0", "apple-m1"),
    "riscv64": ("riscv64-unknown-linux-gnu", "rv64gc"),
}
_AVX2, _AVX512 = "+avx,+avx2,+fma,+f16c", "+avx512f,+avx512bw,+avx512dq,+avx512vl"
_DOT = "+neon,+dotprod"
# By architecture and name: LLVM's name for the processor, and the features that kernel generators look for.
PROCESSORS = {
    "x86-64": {
        "x86-64": ("x86-64", ""),
        "x86-64-v2": ("x86-64-v2", "+sse4.2"),
        "x86-64-v3": ("x86-64-v3", _AVX2),
        "x86-64-v4": ("x86-64-v4", f"{_AVX2},{_AVX512}"),
        "cascadelake": ("cascadelake", f"{_AVX2},{_AVX512},+avx512vnni"),
    },
    "aarch64": {
        "armv8": ("generic", "+neon"),
        **{name: (name, "+neon") for name in ("cortex-a53", "cortex-a72")},
        **{name: (name, _DOT) for name in ("cortex-a55", "cortex-a76", "neoverse-n1", "apple-a13", "apple-m1")},
        **{name: (name, f"{_DOT},+i8mm") for name in ("neoverse-v1", "apple-m2")},
    },
    "riscv64": {"rv64gc": ("generic-rv64", "+m,+a,+f,+d,+c")},
}


def _system(name: str) -> str:
    """Our name for a system, from the other spellings in use, such as `arm64-apple-ios` or `x86_64-linux-gnu`."""
    words = name.lower().replace("x86_64", "x86-64").replace("amd64", "x86-64").replace("arm64", "aarch64").split("-")
    words = [re.sub(r"^(darwin|macosx?)[\d.]*$", "macos", word) for word in words]
    found = "-".join(word for word in words if word not in ("unknown", "pc", "apple", "linux", "gnu", "musl"))
    found = f"aarch64-{found}" if found in ("android", "ios") else found
    if found not in SYSTEMS:
        raise ValueError(f"There is no target {name!r}. The targets are {', '.join(SYSTEMS)}.")
    return found


def choose(system: str | None, processor: str | None, threads: int) -> Target:
    """By default this machine's system, and a processor that nearly all of its machines can stand for."""
    system = _system(system or host().triple)
    triple, default = SYSTEMS[system]
    if processor == "native":
        if system != _system(host().triple):
            raise ValueError(f"--cpu native means this machine's processor, and this machine is not {system}.")
        return replace(host(), triple=triple, threads=threads, tight=True)
    known = next(known for architecture, known in PROCESSORS.items() if system.startswith(architecture))
    if (processor or default) not in known:
        raise ValueError(f"There is no processor {processor!r} for {system}. There are {', '.join(known)} and native.")
    return Target(triple, *known[processor or default], threads=threads, tight=True)


def machine(target: Target) -> Any:
    """Makes position-independent code, in the calling convention of the system's C compiler."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    convention = "lp64d" if target.triple.startswith("riscv") else ""
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small", abiname=convention
    )

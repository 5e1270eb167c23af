"""`headrace build`. Each target is a module of this package, named `build_TARGET`, with a `main(arguments)`."""

from __future__ import annotations

import importlib
import sys

_TARGETS = {
    "c-api": "a libtensorflow shared library and its headers",
    "model": "an object file and a C header that run one model",
    "op": "a library of custom ops, from C or C++",
    "wrappers": "typed Python or C++ functions for ops",
}


def main(arguments: list[str]) -> int:
    target, *rest = arguments or [""]
    if target in _TARGETS:
        return importlib.import_module(f"headrace._src.cli.build_{target.replace('-', '_')}").main(rest)
    asked = target in ("-h", "--help")
    targets = "\n".join(f"  {name:10}{summary}" for name, summary in _TARGETS.items())
    print(f"usage: headrace build TARGET ...\n\ntargets:\n{targets}", file=sys.stdout if asked else sys.stderr)
    return 0 if asked else 2

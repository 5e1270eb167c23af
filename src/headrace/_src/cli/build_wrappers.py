"""`headrace build wrappers`: writes typed Python or C++ functions for ops."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from headrace._src.base import errors
from headrace._src.cli.terminal import printable_lines

_LANGUAGES = {"python": "python", "py": "python", "c++": "c++", "cpp": "c++", "cc": "c++"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "headrace build wrappers",
        description="Writes a Python module, or a C++ header over the C API, with a typed function for each op.",
        epilog="A LIST is op names between commas, or @FILE for a file of them, in which # starts a comment.",
    )
    add = parser.add_argument
    add("library", nargs="?", metavar="LIBRARY", help="custom ops, as a shared library or a .py file (default: ours)")
    add("-o", "--out", metavar="FILE", help="where to write (default: the standard output)")
    add("--language", choices=_LANGUAGES, metavar="{python,c++}", help="default: c++ if FILE is a header, else python")
    add("--hidden", action="append", metavar="LIST", help="ops whose wrappers are private")
    add("--allow", action="append", metavar="LIST", help="the only ops that get wrappers")
    return parser


def main(arguments: list[str]) -> int:
    try:
        parser = _parser()
        options = parser.parse_args(arguments)
        if options.hidden and options.allow:
            parser.error("give --hidden or --allow, not both")
    except SystemExit as stop:
        return int(stop.code or 0)
    from headrace._src.core import registry
    from headrace._src.custom import cpp_wrappers, loading, python_wrappers, wrappers

    out, library = options.out and Path(options.out), options.library
    is_header = out and out.suffix in (".h", ".hh", ".hpp", ".hxx")
    try:
        for source in filter(None, [library, *(x.removeprefix("@") for x in options.hidden or options.allow or ())]):
            if out and out.exists() and os.path.exists(source) and out.samefile(source):
                raise ValueError(f"The wrappers would replace {source} itself.")
        hidden, allowed = (
            lists and [name for given in lists for name in wrappers.read_names(given)]
            for lists in (options.hidden, options.allow)
        )
        ops = wrappers.select(loading.load(library) if library else registry.all_ops(), hidden, allowed)
        if _LANGUAGES[options.language or ("c++" if is_header else "python")] == "c++":
            text = cpp_wrappers.write(ops)
        else:  # The module finds the library from its own folder, so the two can be moved together.
            found = library and os.path.realpath(library)
            text = python_wrappers.write(ops, os.path.relpath(found, out.parent.resolve()) if found and out else found)
        if out:
            out.parent.mkdir(parents=True, exist_ok=True)
            out.write_text(text, encoding="utf-8")
    except (errors.OpError, OSError, ValueError) as error:
        print("headrace build wrappers:", printable_lines(str(error)), file=sys.stderr)
        return 1
    sys.stdout.write(f"Wrote {out}, with wrappers for {len(ops)} op{'s' * (len(ops) != 1)}\n" if out else text)
    return 0

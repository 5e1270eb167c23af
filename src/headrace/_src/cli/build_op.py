"""Compile custom ops, written in C or C++ against TensorFlow's C interface, for tf.load_op_library."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from headrace._src.capi import libraries
from headrace._src.capi.building import BuildError

_USAGE = "%(prog)s [-o LIBRARY] FILE ... [COMPILER FLAG ...]"


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("headrace build op", _USAGE, __doc__, allow_abbrev=False)
    parser.add_argument("files", metavar="FILE", type=Path, nargs="+", help="sources, objects and archives")
    parser.add_argument("-o", "--output", metavar="LIBRARY", type=Path, help="default: the first FILE's name, as .so")
    given, flags = parser.parse_known_args(_joined(arguments))
    output = given.output or Path(given.files[0].stem + ".so")
    try:
        for path in (*given.files, output.parent):
            path.stat()
        if output.exists() and any(map(output.samefile, given.files)):
            raise BuildError(f"The output would replace the input {output}.")
        sys.stderr.write(libraries.build(given.files, output, flags))
    except (BuildError, OSError) as error:
        print(f"headrace build op: {error}", file=sys.stderr)
        return 1
    print(f"Wrote {output}. Load it with tf.load_op_library({str(output)!r}).")
    return 0


def _joined(arguments: list[str]) -> list[str]:
    """Joins a compiler flag to a value that follows it, which would otherwise look like a file."""
    rest = iter(x for x in arguments if x != "--")
    return [x + next(rest, "") if x in ("-I", "-L", "-l", "-D", "-U", "-isystem", "-include") else x for x in rest]

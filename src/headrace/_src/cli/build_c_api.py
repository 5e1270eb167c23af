"""Make a libtensorflow shared library, its headers and a pkg-config file."""

from __future__ import annotations

import argparse
import shlex
import sys
from pathlib import Path

from headrace._src.capi.building import BuildError, build_library


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="headrace build c-api", description=__doc__)
    parser.add_argument("-o", "--output", metavar="FOLDER", default="libtensorflow", help="default: %(default)s")
    folder = Path(parser.parse_args(arguments).output).absolute()
    try:
        library = build_library(folder)
    except (BuildError, OSError) as error:
        print(f"headrace build c-api: {error}", file=sys.stderr)
        return 1
    flags = [f"-I{folder / 'include'}", f"-L{library.parent}", f"-Wl,-rpath,{library.parent}", "-ltensorflow"]
    print(f"Wrote {library}. Build a program with:\n  cc program.c {shlex.join(flags)}")
    return 0

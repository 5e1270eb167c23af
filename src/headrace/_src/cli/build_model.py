"""`headrace build model`: compiles a model into an object file and a C header."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headrace._src.base import errors
from headrace._src.cli.terminal import printable_lines
from headrace._src.standalone import platforms
from headrace._src.storage.replacing import replace_file


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _input(text: str) -> tuple[str, tuple[int, ...] | None]:
    name, equals, sizes = text.rpartition("=")
    parts = [part.strip() for part in sizes.strip("[]()").replace("x", ",").split(",") if part.strip()]
    if equals and not all(part.isascii() and part.isdigit() for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=SIZE,SIZE,...")
    return (name, tuple(map(int, parts))) if equals else (text, None)


def _constant(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "headrace build model",
        description="Compiles a model into NAME.o and NAME.h, which need neither Python nor LLVM to run.",
        allow_abbrev=False,
    )
    add, processors = parser.add_argument, "; ".join(", ".join(known) for known in platforms.PROCESSORS.values())
    add("path", metavar="PATH", help="a SavedModel, a frozen GraphDef (binary or text) or a .tflite file")
    add("-o", "--out", default=".", metavar="FOLDER", help="where to write the two files (default: here)")
    add("--name", default="model", help="starts the name of each file and symbol (default: model)")
    add("--signature", metavar="KEY", help="default: the only one, or else serving_default")
    add("--tags", metavar="TAG,...", help="chooses among a SavedModel's graphs")
    add("--input", type=_input, action="append", default=[], metavar="NAME[=SIZE,...]",
        help="fixes an input's shape; in a frozen graph, any tensor may be made an input")  # fmt: skip
    add("--batch", type=_count, metavar="SIZE", help="for first dimensions of unknown size (default: 1)")
    add("--constant", type=_constant, action="append", default=[], metavar="NAME=JSON", help="fixes an input's value")
    add("--output", action="append", default=[], metavar="NAME", help="keeps only the outputs named, in that order")
    add("--ops", action="append", default=[], metavar="FILE", help="a Python file that defines the model's custom ops")
    add("--target", help=f"{', '.join(platforms.SYSTEMS)}; Linux unless it says (default: this system)")
    add("--cpu", help=f"the oldest processor to run on: {processors}; or native for this one")
    add("--threads", type=_count, default=1, metavar="COUNT", help="adds NAME_run_parallel, for so many threads")
    add("--optimize", choices=("size", "speed"), default="size", help="speed lets the stored weights grow")
    return parser


def _summary(library: Any, target: Any, code: Path) -> Iterator[str]:
    frozen, built = library.frozen, library.built
    yield f"Wrote {code} and {code.with_suffix('.h')} for {target.triple} ({target.cpu})"
    for kind, ports in (("input", frozen.inputs), ("output", frozen.outputs), ("state", frozen.state)):
        yield from (f"  {kind:7}{port.name!r} {port.dtype.name} {list(port.shape)}" for port in ports)
    yield (
        f"  {built.stored_bytes:,} bytes of weights, {len(built.code) - built.stored_bytes:,} of code in "
        f"{built.kernels} kernel{'s' * (built.kernels != 1)}, and {built.workspace_bytes:,} of workspace"
    )


def main(arguments: list[str]) -> int:
    try:
        options = _parser().parse_args(arguments)
    except SystemExit as stop:
        return int(stop.code or 0)
    from headrace._src.custom import loading
    from headrace._src.standalone import building, sources

    tags = None if options.tags is None else options.tags.split(",")
    choices = sources.Choices(
        options.signature, tags, dict(options.input), dict(options.constant), options.output, options.batch
    )
    try:
        code = Path(options.out, f"{building.check_name(options.name)}.o")
        target = platforms.choose(options.target, options.cpu, options.threads)
        for path in options.ops:
            loading.load(path)
        model = sources.read(options.path, choices)
        library = building.build(model, target, options.name, options.optimize == "speed")
        code.parent.mkdir(parents=True, exist_ok=True)
        replace_file(str(code), library.built.code)
        replace_file(str(code.with_suffix(".h")), library.header.encode("ascii"))
    except (errors.OpError, OSError, ValueError, RuntimeError) as error:
        print("headrace build model:", printable_lines(str(error)), file=sys.stderr)
        return 1
    print(*_summary(library, target, code), sep="\n")
    return 0

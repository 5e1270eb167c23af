"""Rewrites the table in docs/compatibility.md: `python -m tools.namespace_table PYTHON_WITH_TENSORFLOW`."""

import collections
import json
import subprocess
import sys
from pathlib import Path

import headrace
from tools import public_api

PAGE = Path(__file__).parents[1] / "docs" / "compatibility.md"
START, END = "<!-- coverage:start -->", "<!-- coverage:end -->"
OWN_ROWS = ("tf.compat.v1", "tf.data.experimental", "tf.experimental.dtensor", "tf.experimental.numpy")
MOST_LISTED = 8


def namespace(path: str) -> str:
    """The row that a name is counted in."""
    top = ".".join(path.split(".")[:-1][:2])
    return next((row for row in OWN_ROWS if path.startswith(row + ".")), top)


def table(theirs: set[str], ours: set[str]) -> str:
    """One row for each namespace, naming what is missing where that is little."""
    rows = collections.defaultdict(list)
    for path in sorted(theirs):
        if not path.startswith("tf.compat.v1.raw_ops."):
            rows[namespace(path)].append(path)
    lines = ["| namespace | headrace | TensorFlow | missing |", "|---|--:|--:|---|"]
    for row, paths in sorted(rows.items()):
        missing = [f"`{path.removeprefix(row + '.')}`" for path in paths if path not in ours]
        few = len(missing) <= MOST_LISTED
        shown = "all" if len(missing) == len(paths) else ", ".join(missing) if few else f"{len(missing)} names"
        lines.append(f"| `{row}` | {len(paths) - len(missing)} | {len(paths)} | {shown} |")
    return "\n".join(lines)


def main(tensorflow_python: str) -> None:
    """Counts the names of the TensorFlow that this Python has."""
    command = [tensorflow_python, public_api.__file__, "tensorflow"]
    theirs = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    counts = table(set(theirs), {path for path in theirs if public_api.has(headrace, path)})
    page = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(f"{page[: page.index(START)]}{START}\n{counts}\n{page[page.index(END) :]}", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])

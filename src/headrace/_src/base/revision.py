"""The git commit that this copy of headrace was made from. The build hook runs this file on its own."""

from __future__ import annotations

import contextlib
from pathlib import Path

STAMP = Path(__file__).with_suffix(".txt")  # Only a built package has it.


def _head(folder: Path) -> str:
    """Reads git's files, since running git would slow the start of every program that asks for a version."""
    if folder.is_file():  # A worktree or a submodule.
        folder = folder.parent / folder.read_text("utf-8").removeprefix("gitdir:").strip()
    head = (folder / "HEAD").read_text("utf-8").strip()
    if not head.startswith("ref: "):
        return head
    name, common = head.removeprefix("ref: "), folder / "commondir"
    folder = folder / common.read_text("utf-8").strip() if common.exists() else folder
    if (folder / name).exists():
        return (folder / name).read_text("utf-8").strip()
    packed = (folder / "packed-refs").read_text("utf-8").splitlines()
    return next((line.split()[0] for line in packed if line.endswith(f" {name}")), "unknown")


def revision() -> str:
    """The commit's full hash, or "unknown". A repository that only holds an installed copy does not count."""
    source = Path(__file__).parents[3]
    with contextlib.suppress(OSError):
        if STAMP.exists():
            return STAMP.read_text("utf-8").strip()
        if source.name == "src":
            return _head(source.parent / ".git")
    return "unknown"

"""A build hook: it notes in the package which git commit it was built from."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RevisionHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        found = runpy.run_path(str(Path(self.root, "src/headrace/_src/base/revision.py")))
        if version != "editable" and not found["STAMP"].exists():  # A source archive already has its own.
            self._folder = tempfile.TemporaryDirectory()
            stamp = Path(self._folder.name, "revision.txt")
            stamp.write_text(found["revision"]())
            top = "src/" if self.target_name == "sdist" else ""
            build_data["force_include"][str(stamp)] = f"{top}headrace/_src/base/revision.txt"

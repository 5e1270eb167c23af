"""The build hook: it adds the git commit that the package was built from, and the stubs for editors."""

import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GeneratedFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        if version != "editable":
            self._add_revision(build_data["force_include"])
        if self.target_name == "wheel":
            self._add_stubs(build_data["force_include"])

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()

    def _add_revision(self, files: dict[str, str]) -> None:
        found = runpy.run_path(str(Path(self.root, "src/headrace/_src/base/revision.py")))
        if not found["STAMP"].exists():  # A source archive already has its own.
            stamp = Path(self._folder.name, "revision.txt")
            stamp.write_text(found["revision"](), encoding="utf-8")
            top = "src/" if self.target_name == "sdist" else ""
            files[str(stamp)] = f"{top}headrace/_src/base/revision.txt"

    def _add_stubs(self, files: dict[str, str]) -> None:
        """They are a package of their own, so an editable install has them too, with nothing written to the source."""
        folder = os.path.join(self._folder.name, "stubs")
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HEADRACE_")}
        # PYTHONPATH would not do: pip's build environment strips `src` from it once that is installed as editable.
        start = "import runpy, sys; sys.path[0] = sys.argv.pop(); runpy.run_path(sys.argv.pop(), None, '__main__')"
        script, source = os.path.join(self.root, "tools", "editor_stubs.py"), os.path.join(self.root, "src")
        command = [sys.executable, "-B", "-c", start, folder, script, source]
        subprocess.run(command, env=environment, check=True)
        files[folder] = "headrace-stubs"

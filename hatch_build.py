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
        paths = os.path.join(self.root, "src"), environment.get("PYTHONPATH")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        command = [sys.executable, "-B", os.path.join(self.root, "tools", "editor_stubs.py"), folder]
        subprocess.run(command, env=environment, check=True)
        files[folder] = "headrace-stubs"

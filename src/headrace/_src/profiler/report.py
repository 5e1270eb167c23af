"""`headrace.tools.profile`: the tables and the page of `headrace profile`, for a block of code."""

from __future__ import annotations

import os
from typing import Any, Self

from headrace._src.base import files
from headrace._src.profiler.session import ProfilerOptions, Session, check_options


class profile:
    """Profiles a `with` block. Afterwards `print` shows its time by source line, op and kernel.

    `path` is where to write the HTML report, and `logdir` where to write the files for XProf and Perfetto.
    """

    def __init__(
        self, path: Any = None, *, logdir: Any = None, options: ProfilerOptions | None = None, title: str = "a block"
    ) -> None:
        self._path, self._logdir, self._options, self._title = path, logdir, check_options(options), title
        self._results: Any = None

    def __enter__(self) -> Self:
        for folder in filter(None, (self._path and os.path.dirname(self._path), self._logdir)):
            files.makedirs(folder)  # One that cannot be made fails now, not after the work.
        self._results, self._session = None, Session(self._options, sampled=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._session.stop()
        from headrace._src.backends.cpu import peak
        from headrace._src.profiler import export, page, tables, timeline

        recorded = timeline.Timeline(self._session)
        self._results = recorded, tables.Tables(recorded, peak.measure())
        if self._path is not None:
            with files.open_binary(self._path, "wb") as file:
                file.write(page.render(self._title, *self._results).encode(errors="replace"))
        if self._logdir is not None:
            export.save(recorded, self._logdir)

    def text(self, top: int = 10) -> str:
        """The tables, with the `top` rows of each."""
        from headrace._src.profiler import text

        if self._results is None:
            raise RuntimeError("A profile has results only once its `with` block has ended.")
        recorded, tables = self._results
        facts = [text.duration(recorded.length), *[text.steps(recorded, tables)] * bool(tables.typical_step)]
        facts.append(f"peak memory {max(size for _, size in recorded.session.sampler.memory) / 1e6:,.0f} MB")
        return text.render(f"Profile of {self._title}: {', '.join(facts)}", tables, text.notes(recorded, tables), top)

    def __str__(self) -> str:
        return repr(self) if self._results is None else self.text()

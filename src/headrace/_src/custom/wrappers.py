"""What the Python and C++ op wrappers share: which ops get one, and which of those are hidden."""

from __future__ import annotations

import difflib
import inspect
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from headrace._src.api.raw_ops import raw_op
from headrace._src.core.registry import OpDef


class Wrapped(NamedTuple):
    definition: OpDef
    hidden: bool

    @property
    def identifier(self) -> str:
        """The name of an op from a library may have a namespace, as in `Addons>Resample`."""
        return self.definition.name.replace(">", "_")

    @property
    def keywords(self) -> list[str]:
        """What `tf.raw_ops` calls each input and then each attr."""
        return list(inspect.signature(raw_op(self.definition.name)).parameters)[:-1]

    @property
    def summary(self) -> str:
        """The signature, then the first paragraph of the op's description, on one line."""
        first = (self.definition.body.__doc__ or "").strip().partition("\n\n")[0]
        return " ".join(f"{self.definition.signature}. {first}".split())


def read_names(given: str) -> list[str]:
    """Op names between commas or spaces. `@FILE`, or the path of a file, gives that file's, less its `#` comments."""
    if given.startswith("@") or re.search(r"[./\\]", given) or os.path.isfile(given):
        path = given.removeprefix("@")
        try:
            given = Path(path).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return re.findall(r"""[^\s,;"']+""", re.sub("#.*", "", given))


def select(ops: Iterable[OpDef], hidden: Sequence[str] | None, allowed: Sequence[str] | None) -> list[Wrapped]:
    known = {definition.name: definition for definition in ops}
    if unknown := [name for name in dict.fromkeys(hidden or allowed or ()) if name not in known]:
        close = difflib.get_close_matches(unknown[0], known, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise ValueError(f"There is no op {', '.join(map(repr, unknown))}.{hint}")
    if not known or allowed is not None and not allowed:
        raise ValueError("The allow list names no op." if known else "The library defines no op.")
    return [Wrapped(known[name], name in (hidden or ())) for name in sorted(set(allowed or known))]


def distinct(names: Iterable[str], reserved: Iterable[str]) -> list[str]:
    """The names, with underscores after any that is reserved or is already there."""
    taken, found = set(reserved), []
    for name in names:
        while name in taken:
            name += "_"
        taken.add(name)
        found.append(name)
    return found

"""A compiled graph tied to one set of arrays, for a caller that refills them. A call then costs no Python at all."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from headrace._src.base.memory import aligned_bytes
from headrace._src.runtime.executor import Executor

_MAX_ARENA_BYTES = 4 << 20  # It needs an arena of its own, and a larger program would gain nothing.


def bind(executor: Executor, inputs: Sequence[np.ndarray]) -> tuple[Callable[[], int], list[np.ndarray]] | None:
    """Returns a function that computes from the contiguous `inputs`, and the arrays that it writes its results to.

    The executor must have just run on such inputs, and on no other shapes. There is no such function unless all of
    the graph is one small program with no state. If it returns anything but 0, a check has failed or a loop is
    long, and the executor should be called instead.
    """
    region = executor.regions.get(0)
    if region is None or not executor._direct or len(region.variants) != 1:
        return None
    from headrace._src.backends.cpu import driver
    from headrace._src.runtime.native import Native

    (native,) = region.variants.values()
    if type(native) is not Native or native._cells or native._streams or native._makers:
        return None
    table = native.program.table
    if table.arena_bytes > _MAX_ARENA_BYTES:
        return None
    results = [allocate().copy() for allocate in native._allocators]  # Each copy owns its memory.
    pool = driver.pool(table.target.threads if table.is_parallel else 1)
    arrays = (table.words, pool, aligned_bytes(table.arena_bytes), *(inputs[at] for at in region._arrays), *results)
    return functools.partial(driver.entry(), arrays, table.start), results

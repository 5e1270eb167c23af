"""The second half of fusion: merges kernels that can share one pass over memory.

Steps are taken in order. Each joins an earlier kernel that makes or reads its inputs, if all else
that it needs is ready by then. A value that is then used only inside its kernel is not stored.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
from typing import TypeGuard

from headrace._src.compiler import expressions as e
from headrace._src.compiler.kernels import Kernel, Store, Whole
from headrace._src.prims.ir import Block, Dims, Value

_MAX_NODES = 200
_MAX_STORES = 12
_LOOK_BACK = 8  # Readers of one input that are tried as partners.


class _Group:
    """Kernels of one size that will run as one."""

    def __init__(self, first: Kernel | Whole) -> None:
        self.members = [first]
        self.closed = not _is_simple(first)
        if isinstance(first, Kernel):
            self.size, self.cuts, self.nodes = first.size, first.cuts(), len(first.nodes)
            self.reduction = _reduction(first)
            self.row = sorted(self.cuts)[1] if first.product else 0  # A product's rows stay whole.

    def take(self, kernel: Kernel) -> bool:
        if self.closed or kernel.size != self.size or len(self.members) >= _MAX_STORES:
            return False
        cuts, reduction = sorted(self.cuts | kernel.cuts()), _reduction(kernel)
        nodes = self.nodes + len(kernel.nodes)
        if nodes > _MAX_NODES or any(outer % inner for inner, outer in itertools.pairwise(cuts)):
            return False
        if self.row and (reduction or cuts[1] < self.row):
            return False
        if reduction and self.reduction and reduction != self.reduction:
            return False
        self.members.append(kernel)
        self.cuts, self.nodes, self.reduction = set(cuts), nodes, self.reduction or reduction
        return True

    def merged(self) -> Kernel | Whole:
        if isinstance(self.members[0], Whole) or self.members[0].isolated:
            return self.members[0]
        shape: Dims = tuple(outer // inner for inner, outer in itertools.pairwise(sorted(self.cuts)))[::-1]
        parts = [member.reshaped(shape) for member in self.members if isinstance(member, Kernel)]
        if len(parts) == 1:
            return parts[0]
        merged = Kernel(shape, [], parts[0].product, parts[0].ordered, [x for part in parts for x in part.origins])
        made: dict[Value, e.Expr] = {}
        for store in (store for part in parts for store in part.stores):
            place, value = e.transform(
                [store.place, store.value], lambda x: made.get(x.data, x) if x.op == "load" else x
            )
            merged.stores.append(Store(place, value, store.combine, store.base))
            if _is_plain(merged, store):
                made[store.target] = value
        return merged


def _is_simple(step: Kernel | Whole) -> TypeGuard[Kernel]:
    return isinstance(step, Kernel) and not step.ordered and len(step.stores) == 1 and not step.isolated


def _reduction(kernel: Kernel) -> list[tuple[int, int]] | None:
    """Two reductions over the same elements have equal runs."""
    store = kernel.stores[0]
    return store.place.affine.runs(kernel.shape) if store.reduces else None


def _is_plain(kernel: Kernel, store: Store) -> bool:
    return store.combine is None and store.base is None and kernel.fills(store.place)


def _bookkeeping_first(steps: list[Kernel | Whole]) -> list[Kernel | Whole]:
    """Step counters, rates and checks on the inputs come early, so that they never hold up a later kernel."""
    late: set[Value] = set()
    first, rest = [], []
    in_order = True  # Checks keep their order, so that the first to fail is the one the user hears of.
    for step in steps:
        if isinstance(step, Kernel):
            store = step.stores[0]
            light = _is_plain(step, store) and not step.product and (step.size == 1 or store.target.dtype.kind in "bi")
        else:
            light = in_order and step.node.prim == "check"
        if light and not (step.writes and step.isolated) and late.isdisjoint(step.reads):
            first.append(step)
        else:
            rest.append(step)
            late.update(step.writes)
            in_order &= not step.may_fail
    return [*first, *rest]


def group(steps: list[Kernel | Whole], block: Block, replaced: dict[Value, Value]) -> list[Kernel | Whole]:
    """`replaced` maps a result to the param that it should overwrite."""
    groups: list[_Group] = []
    made_in: dict[Value, int] = {}
    plain: set[Value] = set()
    read_in: dict[Value, list[int]] = collections.defaultdict(list)
    last_scalars: list[int] = []
    for step in _bookkeeping_first(steps):
        reads, at = step.reads, None
        if _is_simple(step) and not step.product:
            (store,) = step.stores
            aligned = {x.data for x in step.loads} - {x.data for x in step.loads if not step.fills(x)} - {store.base}
            earliest = max(
                [made_in[x] + (x not in plain or x not in aligned) for x in reads if x in made_in], default=0
            )
            overwritten = replaced.get(store.target) if store.base is None else store.base
            earliest = max([earliest, *read_in.get(overwritten, ())])  # type: ignore[arg-type]
            if store.target in made_in:  # Another part of a concatenation.
                earliest = max(earliest, made_in[store.target])
            partners = [made_in[x] for x in aligned if x in made_in]
            partners += [
                i for x in reads if 2 * x.size > step.size for i in read_in[x][-_LOOK_BACK:] if not _busy(groups[i])
            ]
            partners += last_scalars[-_LOOK_BACK:] if step.size == 1 else []
            at = next((i for i in sorted(set(partners)) if i >= earliest and groups[i].take(step)), None)
        if at is None:
            at = len(groups)
            groups.append(_Group(step))
            if isinstance(step, Kernel) and step.size == 1:
                last_scalars.append(at)
        for x in reads:
            read_in[x].append(at)
        made_in.update(dict.fromkeys(step.writes, at))
        if isinstance(step, Kernel) and _is_plain(step, step.stores[0]):
            plain.add(step.stores[0].target)
    return _drop_unread([each.merged() for each in groups], block)


def _busy(group: _Group) -> bool:
    """A product takes only the kernels that use its result."""
    return group.closed or bool(group.row)


def _drop_unread(steps: list[Kernel | Whole], block: Block) -> list[Kernel | Whole]:
    needed, kept = set(block.results), []
    for step in reversed(steps):
        if isinstance(step, Kernel) and not (step.size and needed.issuperset(step.writes)):
            step = dataclasses.replace(step, stores=[x for x in step.stores if x.target in needed and step.size])
        if isinstance(step, Whole) or step.stores:
            needed.update(step.reads)
            kept.append(step)
    return kept[::-1]

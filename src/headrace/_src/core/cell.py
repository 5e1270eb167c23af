"""The storage behind a variable or a stream of random numbers."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence

import numpy as np

from headrace._src import prims as p
from headrace._src.base import errors
from headrace._src.base.dtypes import DType
from headrace._src.base.memory import ALIGNMENT, address, aligned_empty
from headrace._src.base.resident import Resident
from headrace._src.base.tensor_shape import Shape, TensorShape, compatible
from headrace._src.core.tensor import Handle, Opaque
from headrace._src.core.turns import RUNNING, UPDATING, wait_for_writers
from headrace._src.prims import Array
from headrace._src.prims.indexing import scatter_into
from headrace._src.prims.ir import current


class Cell(Opaque):
    """One mutable array, and the value of a resource tensor.

    A read is a snapshot: writes replace `array`, and only `own` allows changing it in place.
    While primitives are being traced, reads and writes go to the trace instead.
    """

    is_stream = False

    def __init__(self, array: np.ndarray | None, element: DType, declared: Shape, name: str = "") -> None:
        self.array: Array = array
        self.element, self.declared, self.name = element, declared, name
        self.shared = True  # False promises that `array` is contiguous and that nothing else holds it.
        self.stamp: object = None  # While not `shared`, it is replaced whenever the contents may have changed.

    @property
    def handle(self) -> Handle:
        return Handle(self.element, self.declared)

    def read(self) -> Array:
        if self.array is None:
            raise errors.FailedPreconditionError.of(f"The variable {self.name} has not been initialized.")
        trace = current.trace
        if trace is None:
            with UPDATING:
                if RUNNING:
                    wait_for_writers([self])
                self.shared = True
                return self.array
        if self not in trace.cells:
            trace.cells[self] = trace.open_cell(self)
        return trace.cells[self]

    def write(self, value: Array) -> None:
        if value.shape != self.declared and not compatible(value.shape, self.declared):
            raise ValueError(
                f"Cannot assign a value of shape {value.shape} to the variable {self.name}, "
                f"whose shape is {TensorShape(self.declared)}"
            )
        if value.dtype != self.element.numpy:
            raise ValueError(f"Cannot assign {value.dtype} to the {self.element.name} variable {self.name}")
        if current.trace is None:
            with UPDATING:
                self.array, self.shared = value if type(value) is Resident else np.asarray(value), True
        else:
            self.read()
            current.trace.cells[self] = value

    def scatter(self, indices: Sequence[Array], updates: Array, combine: str) -> None:
        """`p.scatter` on the contents, at a cost that follows the updates alone."""
        if current.trace is not None:
            self.write(p.scatter(self.read(), indices, updates, combine))
            return
        with UPDATING:
            if self.read().size:
                scatter_into(self.own(), indices, updates, combine)

    def own(self) -> np.ndarray:
        """Returns the array, fit to be written in place: a copy, if anything else still holds it."""
        with UPDATING:
            if self.shared and (self.array is None or not self._alone()):
                array = self.read()
                if array.dtype.hasobject or array.nbytes < 4 * ALIGNMENT:
                    self.array = array.copy()
                else:
                    copy = aligned_empty(array.shape, array.dtype, array.nbytes)
                    copy[...] = array
                    self.array = copy
            self.shared, self.stamp = False, object()
            return self.array

    def _alone(self) -> bool:
        if type(self.array) is Resident or weakref.getweakrefcount(self.array):  # A device may have a copy of it.
            return False
        # Two references are the holder's and getrefcount's own. Views refer to the base, not the array.
        flags = self.array.flags
        usable = flags.c_contiguous and flags.writeable
        del flags
        if not usable or sys.getrefcount(self.array) > 2:
            return False
        if self.array.base is None:
            return address(self.array) % ALIGNMENT == 0 or self.array.nbytes < 4096
        owned = type(self.array.base) is np.ndarray and self.array.base.base is None
        return owned and sys.getrefcount(self.array.base) == 2

    def __repr__(self) -> str:
        return f"<resource {self.name}>"

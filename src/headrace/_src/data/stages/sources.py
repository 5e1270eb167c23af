"""Stages whose elements come from memory or from Python."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace._src.base import dtypes
from headrace._src.base.tensor_shape import compatible
from headrace._src.core.graph import building
from headrace._src.core.tensor import EagerTensor
from headrace._src.core.type_spec import TensorSpec
from headrace._src.data import rows, structure
from headrace._src.data.functions import from_python
from headrace._src.data.plan import INFINITE, Origin, Plan, Stage, make_plan, stage
from headrace._src.data.randomness import Seeds
from headrace._src.data.structure import Element

FOREVER = 2**63 - 1


class Indexed(Stage):
    """Reads a plan that has `length` elements, and a function `get` that gives any of them."""

    def start(self) -> None:
        self.position, self.length, self.get = 0, self.plan.length, self.plan.get

    @staticmethod
    def cardinality(plan: Plan) -> int:
        return plan.length

    def __next__(self) -> Element:
        position = self.position
        if position >= self.length:
            raise StopIteration
        self.position = position + 1
        return self.get(position)

    def read_into(self, elements: list[Element], count: int) -> None:
        first, self.position = self.position, min(self.position + count, self.length)
        elements.extend(map(self.get, range(first, self.position)))


def listed(origin: Origin, elements: list[Element]) -> Plan:
    """A dataset of elements that are already at hand."""
    return make_plan(Indexed, origin, length=len(elements), get=elements.__getitem__)


@stage("TensorDataset(components: *Toutput_types)", typed="output_shapes")
class Single(Indexed):
    @staticmethod
    def prepare(plan: Plan) -> None:
        plan.length, plan.get = 1, [plan.components].__getitem__


@stage("TensorSliceDataset(components: *Toutput_types)", typed="output_shapes", is_files=False,
       replicate_on_split=False)  # fmt: skip
class Slices(Indexed):
    @staticmethod
    def prepare(plan: Plan) -> None:
        dense = [TensorSpec(None)] * len(plan.components)
        plan.length, plan.get = rows.split(getattr(plan, "input_spec", dense), plan.components)


@stage("ListDataset(tensors: *Tinput_types)")
class Listed(Indexed):
    @staticmethod
    def prepare(plan: Plan) -> None:
        tensors, width = plan.tensors, len(plan.output_types)
        plan.length, plan.get = len(tensors) // width, lambda index: tensors[index * width : (index + 1) * width]


@stage("RangeDataset(start: int64, stop: int64, step: int64)", replicate_on_split=False)
class Range(Indexed):
    @staticmethod
    def prepare(plan: Plan) -> None:
        start, step, dtype = plan.start, plan.step, plan.output_types[0].numpy
        if not step:
            raise ValueError("step must be a non-zero integer.")
        plan.length = max(0, -((start - plan.stop) // step))
        if dtype == np.int64:
            plan.get = lambda index: (np.array(start + index * step, dtype),)
        else:
            plan.get = lambda index: (np.array(start + index * step).astype(dtype),)

    @staticmethod
    def cardinality(plan: Plan) -> int:
        return INFINITE if plan.stop in (FOREVER, -FOREVER - 1) and plan.length else plan.length


@stage("RandomDataset(seed: int64, seed2: int64)")
class Random(Stage):
    @staticmethod
    def prepare(plan: Plan) -> None:
        plan.seeds = Seeds(plan.seed, plan.seed2, getattr(plan, "varying", False))

    @staticmethod
    def cardinality(plan: Plan) -> int:
        return INFINITE

    def start(self) -> None:
        self.words = self.plan.seeds.stream()

    def __next__(self) -> Element:
        return (np.array(self.words.draw(), np.int64),)


@stage("PythonGeneratorDataset(arguments: *Targuments)", private=True)
class Generator(Stage):
    """With `coerce`, values are cast to the declared dtypes as NumPy would cast them."""

    quiet = False

    def start(self) -> None:
        self.values: Any = None
        self.position = 0

    def __next__(self) -> Element:
        try:
            with building(None):
                if self.values is None:
                    self.values = iter(())  # A generator that cannot start fails once.
                    arguments = [x.copy() if x.ndim else x[()] for x in self.plan.arguments]
                    self.values = iter(self.plan.generator(*arguments))
                value = next(self.values)
                self.position += 1
                return self._flatten(value)
        except StopIteration:
            raise
        except Exception as error:
            raise self.plan.origin.explain(from_python(error))  # noqa: B904

    def _flatten(self, value: Any) -> Element:
        spec = self.plan.origin.spec
        arrays: list[Any] = []

        def visit(wanted: Any, leaf: Any) -> None:
            if not isinstance(wanted, TensorSpec):
                arrays.extend(tensor._array for tensor in structure.flatten_as(wanted, leaf))
                return
            plain = type(leaf) is np.ndarray and leaf.dtype == wanted.dtype.numpy
            if (plain or self.plan.coerce) and wanted.dtype is not dtypes.string:
                leaf = EagerTensor(np.array(leaf, wanted.dtype.numpy, order="C"), wanted.dtype)
            tensor = structure.convert(leaf, wanted)
            if type(tensor) is not EagerTensor or tensor.dtype is not wanted.dtype:
                raise TypeError(f"{leaf!r:.200} is not of type {wanted.dtype.name}.")
            if not compatible(wanted._dims, tensor._dims):
                raise TypeError(f"A value has shape {tensor.shape}.")
            arrays.append(tensor._array)

        try:
            structure.transform(visit, spec, value)
        except (TypeError, ValueError) as error:
            raise TypeError(f"`generator` yielded an element that does not match {spec}. {error}") from None
        return arrays

"""Stages that join elements into batches, or take batches apart."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from headrace._src.core.type_spec import TensorSpec
from headrace._src.data import rows, structure
from headrace._src.data.plan import (
    INFINITE,
    UNKNOWN,
    Located,
    Plan,
    Stage,
    located,
    read_into,
    same_count,
    stage,
    take_up_to,
)
from headrace._src.data.structure import Element

_LARGE_BYTES = 1 << 16
_MOST_ROWS_AHEAD = 1024  # A larger batch size may well mean "all that there are".


def _input_spec(plan: Plan) -> Any:
    return getattr(plan, "input_spec", plan.input_dataset.origin.spec)


@stage("BatchDatasetV2(input_dataset: variant, batch_size: int64, drop_remainder: bool)", positive="batch_size",
       parallel_copy=False)  # fmt: skip
class Batch(Stage):
    @staticmethod
    def prepare(plan: Plan) -> None:
        plan.stack = rows.stacker(_input_spec(plan))

    @staticmethod
    def cardinality(plan: Plan) -> int:
        count = same_count(plan)
        return count if count < 0 else (count + (0 if plan.drop_remainder else plan.batch_size - 1)) // plan.batch_size

    def start(self) -> None:
        leaves = structure.leaves(_input_spec(self.plan))
        plain = all(isinstance(leaf, TensorSpec) and leaf.dtype.is_numeric for leaf in leaves)
        self.is_dense = plain and type(self) is Batch and self.plan.batch_size <= _MOST_ROWS_AHEAD

    def stack(self, elements: list[Element]) -> Element:
        return self.plan.stack(elements)

    def _copy_as_they_come(self, elements: list[Element]) -> Element | None:
        """Reads the rest of a batch, and returns it unless the shapes differ.

        An element is copied while it is still in the cache, and its memory then serves for the next.
        """
        size, shapes = self.plan.batch_size, [array.shape for array in elements[0]]
        batch, fits = [np.empty((size, *array.shape), array.dtype) for array in elements[0]], True
        for index, element in enumerate(itertools.chain([elements.pop()], itertools.islice(self.input, size - 1))):
            if fits := fits and [array.shape for array in element] == shapes:
                copies = [column[index, ...] for column in batch]
                for copy, array in zip(copies, element):
                    copy[...] = array
                element = located(copies, element.place) if type(element) is Located else copies
            elements.append(element)
        return batch if fits and len(elements) == size else None

    def __next__(self) -> Element:
        plan, elements, batch = self.plan, [next(self.input)], None
        if self.is_dense and sum(getattr(array, "nbytes", 0) for array in elements[0]) >= _LARGE_BYTES:
            batch = self._copy_as_they_come(elements)
        else:
            read_into(elements, self.input, plan.batch_size - 1)
        if plan.drop_remainder and len(elements) < plan.batch_size:
            raise StopIteration
        places = [x.place for x in elements if type(x) is Located] if type(elements[0]) is Located else None
        try:
            batch = batch or self.stack(elements)
        except ValueError as error:
            raise plan.origin.explain(error, places and located((), places)) from None
        return located(batch, places) if places else batch


@stage("PaddedBatchDatasetV2(input_dataset: variant, batch_size: int64, padded_shapes: N*int64, "
       "padding_values: *Toutput_types, drop_remainder: bool)", typed="output_shapes", positive="batch_size",
       vectors="padded_shapes", parallel_copy=False)  # fmt: skip
class PaddedBatch(Batch):
    def stack(self, elements: list[Element]) -> Element:
        return list(map(_pad, zip(*elements), self.plan.padded_shapes, self.plan.padding_values))


def _pad(arrays: Any, sizes: list[int], padding: np.ndarray) -> np.ndarray:
    if any(array.ndim != len(sizes) for array in arrays):
        raise ValueError(f"All elements in a batch must have the rank of the padded shape {sizes}.")
    largest = [max(column) for column in zip(*[array.shape for array in arrays])]
    if any(0 <= size < needed for size, needed in zip(sizes, largest)):
        raise ValueError(f"Attempted to pad to {sizes}, a smaller size than the input elements, which need {largest}.")
    shape = [needed if size < 0 else size for size, needed in zip(sizes, largest)]
    batch: Any = np.full((len(arrays), *shape), padding, padding.dtype)
    for index, array in enumerate(arrays):
        batch[(index, *map(slice, array.shape), ...)] = array
    return batch


@stage("DenseToSparseBatchDataset(input_dataset: variant, batch_size: int64, row_shape: int64)", metadata=False,
       positive="batch_size", vectors="row_shape")  # fmt: skip
class SparseBatch(Batch):
    @staticmethod
    def prepare(plan: Plan) -> None:
        plan.drop_remainder = False

    def stack(self, elements: list[Element]) -> Element:
        arrays, sizes = [element[0] for element in elements], self.plan.row_shape
        present = _pad([np.ones(array.shape, bool) for array in arrays], sizes, np.array(False))
        values = np.concatenate([array.ravel() for array in arrays])
        return np.ascontiguousarray(np.argwhere(present)), values, np.array(present.shape, np.int64)


@stage("UnbatchDataset(input_dataset: variant)")
class Unbatch(Stage):
    @staticmethod
    def cardinality(plan: Plan) -> int:
        count = same_count(plan)
        sizes = [getattr(leaf, "shape", None) for leaf in structure.leaves(_input_spec(plan))]
        size = next((shape[0] for shape in sizes if shape and shape.rank and shape[0] is not None), None)
        return count if count in (0, INFINITE, UNKNOWN) else UNKNOWN if size is None else count * size

    def start(self) -> None:
        self.batch: Element = ()
        self.position = self.length = 0

    def __next__(self) -> Element:
        while self.position == self.length:
            self.batch = next(self.input)
            try:
                length, self.get = rows.split(_input_spec(self.plan), self.batch)
            except ValueError as error:
                raise self.plan.origin.explain(error, self.batch) from None
            self.position, self.length = 0, length or 0
        self.position += 1
        row = self.get(self.position - 1)
        return located(row, self.batch.place) if type(self.batch) is Located else row


@stage("RebatchDatasetV2(input_dataset: variant, batch_sizes: int64, drop_remainder: bool)", metadata=False,
       vectors="batch_sizes")  # fmt: skip
class Rebatch(Unbatch):
    @staticmethod
    def prepare(plan: Plan) -> None:
        if min(plan.batch_sizes, default=0) < 0 or not any(plan.batch_sizes):
            raise ValueError(f"The batch sizes must not be negative or all zero, but are {plan.batch_sizes}.")
        plan.stack = rows.stacker(structure.unbatched(_input_spec(plan)))

    @staticmethod
    def cardinality(plan: Plan) -> int:
        return INFINITE if same_count(plan) == INFINITE else UNKNOWN

    def start(self) -> None:
        super().start()
        self.turn = 0

    def __next__(self) -> Element:
        plan = self.plan
        size = plan.batch_sizes[self.turn % len(plan.batch_sizes)]
        self.turn += 1
        if not size:
            row = super().__next__()
            self.position -= 1
            return [array[:0] for array in plan.stack([row])]
        elements = take_up_to(iter(super().__next__, None), size)
        if plan.drop_remainder and len(elements) < size:
            raise StopIteration
        try:
            return plan.stack(elements)
        except ValueError as error:
            raise plan.origin.explain(error) from None

"""IndexedSlices: some rows of a larger tensor, as the gradient of a gather gives them."""

from __future__ import annotations

from typing import Any

from headrace._src.base.dtypes import DType
from headrace._src.base.tensor_shape import TensorShape
from headrace._src.core.conversion import Composite
from headrace._src.core.registry import raw
from headrace._src.core.static import Operand
from headrace._src.core.tensor import Tensor


class IndexedSlices(Composite):
    """Stands for zeros of `dense_shape`, plus `values[i]` in row `indices[i]` for each i."""

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        self.values, self.indices, self.dense_shape = values, indices, dense_shape

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def shape(self) -> TensorShape:
        if isinstance(self.dense_shape, Tensor):
            return TensorShape(Operand.of(self.dense_shape).items)
        return TensorShape(self.dense_shape)

    @property
    def name(self) -> str:
        return self.values.name

    @property
    def device(self) -> str:
        return self.values.device

    @property
    def op(self) -> Any:
        return self.values.op

    @property
    def graph(self) -> Any:
        return self.values.graph

    @property
    def _type_spec(self) -> Any:
        from headrace._src.core.type_spec import IndexedSlicesSpec  # That module imports this one.

        return IndexedSlicesSpec.from_value(self)

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        if self.dense_shape is None:
            raise ValueError(f"Cannot convert IndexedSlices without a dense_shape to a Tensor: {self}")
        return raw.UnsortedSegmentSum(self.values, self.indices, self.dense_shape[0], name=name)

    def __neg__(self) -> IndexedSlices:
        return IndexedSlices(-self.values, self.indices, self.dense_shape)

    def __str__(self) -> str:
        shape = "" if self.dense_shape is None else f", dense_shape={self.dense_shape}"
        return f"IndexedSlices(indices={self.indices}, values={self.values}{shape})"

    __repr__ = __str__

"""Tensors: eager ones hold an array, and symbolic ones name an output of a graph's op."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace._src.base import errors, tensor_shape
from headrace._src.base.dtypes import DType
from headrace._src.base.resident import Resident
from headrace._src.base.tensor_shape import Shape, TensorShape
from headrace._src.core.operators import Operators
from headrace._src.core.registry import raw
from headrace._src.core.state import state

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
# A partly known integer tensor is an array with this in each gap. Running the ordinary body of an
# op that only moves elements then carries the gaps along.
GAP = -(2**31) + 1


@dataclass(frozen=True)
class Handle:
    """What a resource or variant scalar holds, as far as is known before it runs."""

    dtype: DType | None
    shape: Shape


class Opaque:
    """The value of a resource or variant scalar. It stands where other tensors have an array."""

    shape: Any = ()
    ndim = 0
    size = 1
    dtype: Any = np.dtype(object)

    @property
    def handle(self) -> Handle | None:
        return None


if TYPE_CHECKING:  # With a base that they cannot read, type checkers take `2 * tensor` for an int.

    class TensorLike:
        def __getattr__(self, name: str) -> Any: ...

else:  # What tensors and variables derive from, Keras's too. Keras recognises them by this name and module.
    TensorLike = type("Tensor", (), {"__module__": "tensorflow.python.types.core", "__slots__": ()})


class Tensor(Operators, TensorLike):
    """An immutable array of one dtype."""

    _dims: Shape
    _key: int  # A tape's name for the tensor. A capture has the key of what it captures.
    _handle: Handle | None
    _variable: Any = None  # On a variable's handle, a weak reference to the variable.

    if TYPE_CHECKING:  # Editors should offer it on any tensor, since most are eager.

        def numpy(self) -> Any:
            """Returns a copy of an eager tensor's value: an array, or a NumPy scalar for a tensor of rank 0."""

    @property
    def shape(self) -> TensorShape:
        """What is known of the shape now. In a traced function, `tf.shape` gives the sizes that are not."""
        return TensorShape._of(self._dims)

    @property
    def ndim(self) -> Any:
        """The rank, or None if it is unknown."""
        dims = self._dims
        return None if dims is None else len(dims)

    def get_shape(self) -> TensorShape:
        """Returns `shape`."""
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Adds to what is known of the static shape, or raises ValueError if it conflicts."""
        if not self.shape.is_compatible_with(shape):
            raise ValueError(f"Tensor's shape {self.shape} is not compatible with supplied shape {shape}.")

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        return self

    def __iter__(self) -> Iterator[Any]:
        dims = self._dims
        if dims == ():
            raise TypeError("Cannot iterate over a scalar tensor.")
        if dims is None or dims[0] is None:
            raise errors.OperatorNotAllowedInGraphError(
                f"Cannot iterate over {self}: its first dimension is unknown. Use a `for` loop that "
                "AutoGraph can convert, or tf.map_fn."
            )
        return (self[index] for index in range(dims[0]))

    def __round__(self, ndigits: None = None) -> Tensor:
        if ndigits is not None:
            raise TypeError("A tensor can only be rounded to a whole number; scale it first.")
        return raw.Round(self)

    def __copy__(self) -> Tensor:
        return self

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self


class EagerTensor(Tensor):
    """A tensor with a value. Nothing writes to `_array` once a tensor holds it."""

    _array: Any
    _key = property(id)  # type: ignore[assignment]
    _dims = property(operator.attrgetter("_array.shape"))  # type: ignore[assignment]
    ndim = property(operator.attrgetter("_array.ndim"))

    def __init__(self, array: Any, dtype: DType) -> None:
        self._array = array
        self.dtype = dtype

    @property
    def _handle(self) -> Handle | None:  # type: ignore[override]
        return getattr(self._array, "handle", None)

    @property
    def device(self) -> str:
        return self._array.place.name if type(self._array) is Resident else CPU

    backing_device = device

    def _numpy(self) -> np.ndarray:
        if not self.dtype.is_numpy_compatible:
            raise errors.InvalidArgumentError.of(f"Cannot convert a {self.dtype.name} tensor to a NumPy array.")
        array = self._array
        return array.place.fetch(array.buffer) if type(array) is Resident else array

    def numpy(self) -> Any:
        """Returns a copy of the value: an array, or a NumPy scalar for a tensor of rank 0."""
        array = self._array
        if type(array) is Resident and array.shape:
            return array.place.copy_out(array)
        array = self._numpy()
        try:
            return array.copy() if array.ndim else array[()]
        except MemoryError as error:
            raise errors.out_of_memory(error) from None

    def cpu(self) -> EagerTensor:
        return EagerTensor(self._numpy(), self.dtype) if type(self._array) is Resident else self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is not False:
            try:
                return np.array(self._numpy(), dtype, order="C")
            except MemoryError as error:
                raise errors.out_of_memory(error) from None
        view = np.asarray(self._numpy(), dtype, copy=False).view()
        view.flags.writeable = False
        return view

    def __dlpack__(self, **options: Any) -> Any:
        return self._numpy().copy().__dlpack__(**options)  # A consumer may write to what it is given.

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._numpy().__dlpack_device__()

    def __bool__(self) -> bool:
        return self._numpy().size > 0 and bool(self._array)

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __index__(self) -> int:
        return operator.index(self._numpy())

    def _scalar(self) -> Any:
        if self._numpy().size != 1:
            raise TypeError(f"Only a tensor of one element converts to a scalar; this has shape {self.shape}.")
        return self._array.item()

    def __len__(self) -> int:
        if not self._array.ndim:
            raise TypeError("Scalar tensor has no `len()`")
        return len(self._array)

    def __reduce__(self) -> tuple[Any, ...]:
        return EagerTensor, (self._numpy(), self.dtype)

    def __format__(self, spec: str) -> str:
        return format(self.numpy(), spec) if self.dtype.is_numpy_compatible else str(self)

    def _text(self, show: Any) -> str:
        text = show(self.numpy()) if self.dtype.is_numpy_compatible else repr(self._array)
        return f"\n{text}" if "\n" in text else text

    def __str__(self) -> str:
        return f"tf.Tensor({self._text(str)}, shape={self.shape}, dtype={self.dtype.name})"

    def __repr__(self) -> str:
        label = "numpy" if self.dtype.is_numpy_compatible else "value"
        return f"<tf.Tensor: shape={self.shape}, dtype={self.dtype.name}, {label}={self._text(value_repr)}>"


def value_repr(value: Any) -> str:
    """Shows an array as `array(...)`, and a scalar as a bare number."""
    return repr(value.item() if isinstance(value, np.generic) else value)


def session_for(element: Any, session: Any) -> Any:
    """The session that `Tensor.eval` or `Operation.run` should use."""
    if session is None and not state.sessions:
        raise ValueError(
            "No default session is registered. Use `with sess.as_default()`, or pass the session as `session=sess`."
        )
    session = state.sessions[-1] if session is None else session
    if session.graph is not element.graph:
        raise ValueError(f"Cannot use the session to evaluate {element!r}: its graph is different from the session's.")
    return session


def _identity_in_sessions(elementwise: Any, same: bool) -> Any:
    """A session's tensors are dictionary keys, so users' `==` asks for identity. Our own code still means the op."""

    def compare(x: Any, y: Any) -> Any:
        graph = x.graph
        while graph is not None and graph.building_function:
            graph = graph.outer_graph
        if graph is None or sys._getframe(1).f_globals.get("__name__", "").startswith("headrace._src."):
            return elementwise(x, y)
        return (x is y) is same

    return compare


class SymbolicTensor(Tensor):
    """An output of an Operation. `_known` is what static.py has worked out about its value."""

    _known: Any = None
    device = property(operator.attrgetter("op.device"))

    def __init__(self, op: Any, index: int, dtype: DType, shape: Shape | Handle) -> None:
        self.op, self.graph, self.value_index, self.dtype = op, op.graph, index, dtype
        self._dims, self._handle = ((), shape) if isinstance(shape, Handle) else (shape, None)
        self._key = id(self)

    @property
    def name(self) -> str:
        return f"{self.op.name}:{self.value_index}"

    def set_shape(self, shape: Any) -> None:
        self._dims = tensor_shape.merge(self._dims, tensor_shape.as_shape(shape))

    __eq__ = _identity_in_sessions(Operators.__eq__, True)
    __ne__ = _identity_in_sessions(Operators.__ne__, False)

    def __hash__(self) -> int:
        return super().__hash__() if self.graph.building_function else id(self)

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """Returns the tensor's value in `session`, or in the default one."""
        return session_for(self, session).run(self, feed_dict)

    def consumers(self) -> list[Any]:
        return self.graph.consumers_of(self)

    def __iter__(self) -> Iterator[Any]:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        # Our own functions may take a tensor as a sequence. A program may not, even through AutoGraph.
        if state.graph is None or not caller.startswith("headrace.") or ".autograph." in caller:
            self._refuse("Iterating over a symbolic `tf.Tensor`")
        return super().__iter__()

    def _refuse(self, action: str) -> Any:
        raise errors.OperatorNotAllowedInGraphError(
            f"{action} is not allowed: {self} has no value while a function is being traced. Use "
            "tf.cond or tf.while_loop, or run the function eagerly. AutoGraph converts `if`, `while` and `for` "
            "statements, but not comprehensions, nor a function whose source it cannot read."
        )

    @property
    def numpy(self) -> Any:  # type: ignore[override]
        raise AttributeError(
            "'SymbolicTensor' object has no attribute 'numpy': it has no value while a function is being traced. "
            "Return it, show it with tf.print, or debug with tf.config.run_functions_eagerly(True)."
        )

    def __bool__(self) -> bool:
        return self._refuse("Using a symbolic `tf.Tensor` as a Python `bool`")

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def _scalar(self) -> Any:
        """We know more static values than TensorFlow, and code that finds one may go on to convert the tensor."""
        known = self._known
        if known is None or known.ndim or known.item() == GAP:
            raise TypeError(f"Cannot convert the symbolic {self} to a Python number: it is not a known scalar.")
        return known.item()

    def __len__(self) -> int:
        raise TypeError(f"len is not well defined for the symbolic {self}. Use `x.shape` instead.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise NotImplementedError(f"Cannot convert the symbolic tf.Tensor {self.name} to a NumPy array.")

    def __str__(self) -> str:
        shape = "" if self._dims is None else f"shape={self.shape}, "
        return f'Tensor("{self.name}", {shape}dtype={self.dtype.name})'

    def __repr__(self) -> str:
        return f"<tf.Tensor '{self.name}' shape={self.shape} dtype={self.dtype.name}>"

"""The Tensor class: a window onto a storage. Ops add their methods to it as they are defined."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from clorch._core.tape.node import Node
from clorch._core.tensor import formats
from clorch._core.tensor.checks import wrap_dim
from clorch._core.tensor.fields import FIELDS, IS_COMPILED, TensorBase
from clorch._runtime.ir.layout import Layout
from clorch._runtime.memory.storage import Storage


class Tensor(TensorBase):
    """A multi-dimensional array, with PyTorch's interface."""

    __module__ = "clorch"
    __array_priority__ = 1000

    # In slots, so that `__dict__` holds only what a script puts there.
    __slots__ = (*(() if IS_COMPILED else FIELDS), "__dict__", "__weakref__")

    _storage: Storage
    _layout: Layout
    # The version counter, shared with views. A tensor made in inference mode has none.
    _counter: list[int] | None
    _offset: int

    _requires_grad: bool
    _node: Node | None
    _output_index: int
    _own_grad: Tensor | None
    # The same, except under a capture, which leaves older tensors as they are.
    _grad: Tensor | None
    _accumulator: weakref.ref[Node] | None
    _backward_hooks: dict[int, Callable[..., Any]] | None
    _post_accumulate_grad_hooks: dict[int, Callable[..., Any]] | None
    _retains_grad: bool
    # For each level of forward mode. A view uses its base's.
    _tangents: weakref.WeakKeyDictionary[Any, Tensor] | None

    # For a view: the tensor it descends from, the version at which `_node` was right, and why it may not be written.
    _base: Tensor | None
    _node_version: int
    _unwritable_because: str | None
    _history_is_lost: bool

    # A subclass that is hollow has a static method here, which gets the entry, the args and the kwargs of each op.
    _take_over: Any = None
    # For a DTensor, whose layout is that of this process's part: how the whole is divided.
    _placing: Any = None

    def __hash__(self) -> int:
        return id(self)

    def __len__(self) -> int:
        if not self._layout.shape:
            raise TypeError("len() of a 0-d tensor")
        return self._layout.shape[0]

    @property
    def layout(self) -> formats.layout:
        return formats.strided

    @property
    def itemsize(self) -> int:
        return self._layout.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._layout.spec.nbytes

    @property
    def is_cpu(self) -> bool:
        return self._layout.device.type == "cpu"

    @property
    def is_cuda(self) -> bool:
        return self._layout.device.type == "cuda"

    @property
    def is_meta(self) -> bool:
        return self._layout.device.type == "meta"

    is_sparse = is_sparse_csr = is_quantized = is_nested = is_mkldnn = is_mps = is_xpu = is_xla = False
    is_ipu = is_maia = is_mtia = is_vulkan = False

    @property
    def _version(self) -> int:
        if self._counter is None:
            raise RuntimeError("A tensor made in inference mode has no version counter.")
        return self._counter[0]

    def size(self, dim: int | None = None) -> Any:
        if dim is None:
            return self.shape
        shape = self._layout.shape
        return shape[dim if type(dim) is int and -len(shape) <= dim < len(shape) else self._existing_dim(dim)]

    def stride(self, dim: int | None = None) -> Any:
        return self._layout.strides if dim is None else self._layout.strides[self._existing_dim(dim)]

    def _existing_dim(self, dim: int) -> int:
        if not self._layout.shape:
            raise IndexError(f"dim={dim} was given for a 0-dim tensor")
        return wrap_dim(dim, len(self._layout.shape))

    def storage_offset(self) -> int:
        return self._offset

    def dim(self) -> int:
        return self._layout.spec.ndim

    def numel(self) -> int:
        return self._layout.spec.size

    ndimension, nelement = dim, numel

    def element_size(self) -> int:
        return self._layout.dtype.itemsize

    def get_device(self) -> int:
        index = self._layout.device.index
        return -1 if index is None else index

    def is_contiguous(self, memory_format: formats.memory_format = formats.contiguous_format) -> bool:
        return formats.is_in_format(self._layout, memory_format)

    def is_floating_point(self) -> bool:
        return self._layout.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self._layout.dtype.is_complex

    def is_signed(self) -> bool:
        return self._layout.dtype.is_signed

    def is_inference(self) -> bool:
        return self._counter is None

    @property
    def _cdata(self) -> int:
        return id(self)

    def _is_view(self) -> bool:
        return self._base is not None

    if TYPE_CHECKING:
        # A real `__getattr__` would stop CPython from specializing every attribute access.
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...
        def __new__(cls, *args: Any, **kwargs: Any) -> Any: ...
        def __iter__(self) -> Iterator[Tensor]: ...
        def __getitem__(self, key: Any) -> Tensor: ...
        def __setitem__(self, key: Any, value: Any) -> None: ...
        def __bool__(self) -> bool: ...
        def __int__(self) -> int: ...
        def __float__(self) -> float: ...
        def __index__(self) -> int: ...
        def _unary(self) -> Tensor: ...
        def _binary(self, other: Any) -> Any: ...

        __neg__ = __pos__ = __abs__ = __invert__ = _unary
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = __rmatmul__ = _binary
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __rand__ = __ror__ = __rxor__ = _binary
        __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _binary


del Tensor.__slots__  # Otherwise `__getstate__` would take the fields for a script's attributes.

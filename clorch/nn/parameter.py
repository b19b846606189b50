"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, Self, SupportsIndex, cast

from clorch._core.dispatch import overriding
from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.formats import strided
from clorch._core.tensor.making import detached, is_hollow
from clorch._operators.factories import empty
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.devices import DeviceLike
from clorch._runtime.memory.value import Absent, Value

__all__ = [
    "Buffer",
    "Parameter",
    "UninitializedBuffer",
    "UninitializedParameter",
    "UninitializedTensorMixin",
    "is_lazy",
]


def _initial_data(data: Tensor | None, kind: str) -> Tensor:
    if data is None:
        data = empty(0)
    if not isinstance(data, Tensor):
        raise TypeError(f"{kind}() takes a tensor, not {type(data).__name__}")
    return data


class _ParameterType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        """A wrapper keeps its own class, and is only marked."""
        if type.__instancecheck__(cls, instance):
            return True
        return cls is Parameter and isinstance(instance, Tensor) and getattr(instance, "_is_param", False)


def _parameter_of(data: Tensor, cls: type[Tensor]) -> Any:
    if data._placing is not None:  # A DTensor is more than its storage, so it makes a parameter of itself.
        return data._as_parameter()
    if not is_hollow(data):
        return detached(data, getattr(cls, "_strided_class", cls))
    if data.layout is not strided:
        return detached(data, data._sparse_class(cls))
    marked = data.detach()
    if type(marked) is not type(data):
        raise RuntimeError(
            f"A {type(data).__name__} can be a parameter only if its detach() gives one, not a {type(marked).__name__}"
        )
    marked._is_param = True
    return marked


class Parameter(Tensor, metaclass=_ParameterType):
    """A trainable leaf that shares its memory with `data`. Ops on it return plain tensors."""

    __torch_function__ = overriding.disabled

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        parameter = _parameter_of(_initial_data(data, cls.__name__), cls)
        parameter.requires_grad_(requires_grad)
        return cast(Self, parameter)

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        if id(self) not in memo:
            memo[id(self)] = type(self)(self.data.clone(), self.requires_grad)
        return memo[id(self)]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        from clorch import _utils

        arguments: tuple[Any, ...] = (self.data, self.requires_grad, OrderedDict())
        if state := _utils._get_obj_state(self):
            return _utils._rebuild_parameter_with_state, (*arguments, state)
        return _utils._rebuild_parameter, arguments

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class _BufferType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and getattr(instance, "_is_buffer", False)


class Buffer(Tensor, metaclass=_BufferType):
    """Marks a plain tensor as state that is not trained. `persistent=False` keeps it out of `state_dict()`."""

    __torch_function__ = overriding.disabled

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        data = _initial_data(data, cls.__name__)
        buffer = (data.detach() if is_hollow(data) else detached(data)).requires_grad_(data.requires_grad)
        buffer.persistent, buffer._is_buffer = persistent, True
        return buffer


_REMEDY = "Run the module on an example input first, or load a state dict into it."
_UNINITIALIZED = f"This parameter or buffer is uninitialized, so it has no values yet. {_REMEDY}"


def _conversion(name: str) -> Callable[..., Any]:
    def convert(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self._converted(getattr(self.data, name)(*args, **kwargs))

    return convert


class UninitializedTensorMixin:
    """A tensor that has a dtype and a device, but no shape and no values until `materialize`."""

    cls_to_become: ClassVar[type[Tensor]]
    requires_grad: bool
    _layout: Any

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(_UNINITIALIZED)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> NoReturn:
        raise ValueError(_UNINITIALIZED)

    dim = ndimension = numel = nelement = requires_grad_ = __len__ = _refuse

    to, cpu, cuda = map(_conversion, ("to", "cpu", "cuda"))
    half, bfloat16, float, double = map(_conversion, ("half", "bfloat16", "float", "double"))

    def _converted(self, data: Tensor) -> Tensor:
        return data

    @property
    def data(self) -> Tensor:
        return empty(0, device=self._layout.device, dtype=self._layout.dtype)

    @data.setter
    def data(self, data: Tensor) -> None:
        self._layout = data.new_empty(0)._layout

    @property
    def shape(self) -> Any:
        raise RuntimeError(f"This parameter or buffer is uninitialized, so it has no shape yet. {_REMEDY}")

    def size(self, dim: int | None = None) -> Any:
        return self.data.size(dim)

    def share_memory_(self) -> NoReturn:
        raise RuntimeError(f"This parameter or buffer is uninitialized, so it has no memory to share yet. {_REMEDY}")

    def materialize(
        self, shape: Sequence[int], device: DeviceLike | None = None, dtype: dtypes.dtype | None = None
    ) -> None:
        """Become an ordinary tensor of `shape` in place, so that an optimizer that holds this one keeps working."""
        data = self.data.new_empty(shape, device=device, dtype=dtype)
        self.__class__ = self.cls_to_become  # type: ignore[assignment]
        self.data = data

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        rebuild, arguments = self.__reduce_ex__(2)
        return memo.setdefault(id(self), rebuild(*arguments))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, self._layout.device, self._layout.dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


def _without_values(tensor: Tensor, cls: type[Tensor]) -> Tensor:
    tensor._storage.value = Value(tensor._layout.spec, None, Absent(ValueError, _UNINITIALIZED))
    tensor.__class__ = cls
    return tensor


def is_lazy(param: Any) -> bool:
    return isinstance(param, UninitializedTensorMixin)


class UninitializedParameter(UninitializedTensorMixin, Parameter):  # type: ignore[misc]
    cls_to_become = Parameter

    def __new__(
        cls, requires_grad: bool = True, device: DeviceLike | None = None, dtype: dtypes.dtype | None = None
    ) -> Any:
        parameter = Parameter(empty(0, device=device, dtype=dtype), requires_grad)
        return _without_values(parameter, cls)


class UninitializedBuffer(UninitializedTensorMixin, Tensor):
    cls_to_become = Tensor

    def __new__(
        cls,
        requires_grad: bool = False,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
        persistent: bool = True,
    ) -> Any:
        data = empty(0, device=device, dtype=dtype, requires_grad=requires_grad)
        buffer: Tensor = Buffer(data, persistent=persistent)
        return _without_values(buffer, cls)

    def _converted(self, data: Tensor) -> Tensor:
        return type(self)(self.requires_grad, data.device, data.dtype, self.persistent)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        rebuild, arguments = super().__reduce_ex__(protocol)
        return rebuild, (*arguments, self.persistent)


__getattr__ = missing_names(__name__)

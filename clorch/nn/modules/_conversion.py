"""Changing the dtype, device and memory format of everything in a module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from clorch import __future__ as switches
from clorch import utils
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.formats import strided
from clorch._core.tensor.making import is_hollow
from clorch._operators.copies import parse_to
from clorch._operators.factories import empty_like
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.devices import DeviceLike
from clorch._runtime.observe import callsite
from clorch.autograd.grad_mode import no_grad
from clorch.nn.modules._members import Members
from clorch.nn.parameter import Parameter


def _parse_to(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """The device, dtype, `non_blocking` and memory format among the arguments of `Module.to`."""
    given = parse_to(args, kwargs)
    if "copy" in given:
        raise RuntimeError("Module.to() does not accept the argument copy")
    device = None if given.get("device") is None else devices.device(given["device"])
    dtype = None if given.get("dtype") is None else dtypes.resolve(given["dtype"])
    return device, dtype, given.get("non_blocking", False), given.get("memory_format")


def _is_wrapper(*tensors: Tensor) -> bool:
    return any(is_hollow(each) and each.layout is strided for each in tensors)


def _become(wrapper: Tensor, other: Tensor) -> None:
    """What a wrapper wraps is among its attributes."""
    wrapper._storage, wrapper._layout, wrapper._offset = other._storage, other._layout, other._offset
    vars(wrapper).update(vars(other))
    slots = other.__getstate__()
    for name, value in slots[1].items() if isinstance(slots, tuple) else ():
        setattr(wrapper, name, value)


def _swapped(parameter: Parameter, data: Tensor, new_grad: Any) -> Parameter:
    grad = parameter.grad
    utils.swap_tensors(parameter, Parameter(data, parameter.requires_grad))
    if grad is not None:
        utils.swap_tensors(grad, new_grad.requires_grad_(grad.requires_grad))
        parameter.grad = grad
    return parameter


def _converted_parameter(parameter: Parameter, convert: Callable[[Tensor], Tensor]) -> Parameter:
    """Converts in place, so that optimizers and ties keep working.

    As in PyTorch, the exception is a move to or from the meta device of anything but a DTensor.
    """
    with no_grad():
        data, grad = convert(parameter), parameter.grad
        new_grad: Any = None if grad is None else convert(grad)
    if switches.get_swap_module_params_on_conversion():
        return _swapped(parameter, data, new_grad)
    if switches.get_overwrite_module_params_on_conversion():
        parameter = Parameter(data, parameter.requires_grad)
        parameter.grad = None if grad is None else new_grad.requires_grad_(grad.requires_grad)
        return parameter
    if _is_wrapper(data) and type(data) is type(parameter):
        _become(parameter, data)
        parameter.grad = new_grad
        return parameter
    is_divided = data._placing is not None and parameter._placing is not None
    crosses_meta = data.is_meta != parameter.is_meta and not is_divided
    if crosses_meta or data.layout is not parameter.layout or _is_wrapper(data, parameter):
        parameter = Parameter(data, parameter.requires_grad)
        parameter.grad = new_grad
        return parameter
    parameter.data = data
    if grad is not None and grad.layout is new_grad.layout:
        grad.data = new_grad
    elif grad is not None:
        parameter.grad = new_grad
    return parameter


class Conversion(Members):
    """The part of `Module` that converts its tensors. Every method goes through `_apply` and returns the module."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(fn)
        for name, parameter in self._parameters.items():
            if parameter is not None:
                self._parameters[name] = _converted_parameter(parameter, fn)
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Takes the arguments of `Tensor.to`. Integer tensors move, but keep their dtype."""
        device, dtype, _, memory_format = _parse_to(*args, **kwargs)
        device = None if device is None else devices.resolve(device)
        if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
            raise TypeError(f"Module.to() cannot convert to {dtype}: parameters stay floating point or complex")
        if dtype is not None and dtype.is_complex:
            callsite.warn("Complex modules are experimental: many layers do not take complex parameters")

        def convert(tensor: Tensor) -> Tensor:
            if tensor.is_meta and device is not None and device.type != "meta":
                raise NotImplementedError("A meta tensor has no data to move. Use Module.to_empty().")
            return tensor.to(
                device=device,
                dtype=dtype if tensor.is_floating_point() or tensor.is_complex() else None,
                memory_format=memory_format if tensor.ndim in (4, 5) else None,
            )

        return self._apply(convert)

    def to_empty(self, *, device: DeviceLike | None, recurse: bool = True) -> Self:
        """Move to `device` without the values."""
        return self._apply(lambda tensor: empty_like(tensor, device=device), recurse=recurse)

    def cpu(self) -> Self:
        return self._apply(lambda tensor: tensor.cpu())

    def cuda(self, device: DeviceLike | None = None) -> Self:
        return self._apply(lambda tensor: tensor.cuda(device))

    def ipu(self, device: DeviceLike | None = None) -> Self:
        return self.to("ipu")

    def mtia(self, device: DeviceLike | None = None) -> Self:
        return self.to("mtia")

    def xpu(self, device: DeviceLike | None = None) -> Self:
        return self.to("xpu")

    def share_memory(self) -> Self:
        return self._apply(lambda tensor: tensor.share_memory_())

    def type(self, dst_type: Any) -> Self:
        """Convert every tensor, integer ones too."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def __floats_to(self, dtype: dtypes.dtype) -> Self:
        return self._apply(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)

    def half(self) -> Self:
        return self.__floats_to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.__floats_to(dtypes.bfloat16)

    def float(self) -> Self:
        return self.__floats_to(dtypes.float32)

    def double(self) -> Self:
        return self.__floats_to(dtypes.float64)

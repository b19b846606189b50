"""What libraries' optimizers borrow from the modules of PyTorch's base classes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.mathematics.complex_numbers import view_as_real
from clorch._runtime.ir import devices, dtypes
from clorch.autograd.grad_mode import set_grad_enabled
from clorch.nn.parameter import Parameter

_Group = tuple[list[list[Tensor | None]], list[int]]


def _use_grad_for_differentiable(func: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(func)
    def step(self: Any, *args: Any, **kwargs: Any) -> Any:
        with set_grad_enabled(self.defaults["differentiable"]):
            return func(self, *args, **kwargs)

    return step


def _has_foreach_support(tensors: Sequence[Tensor | None], device: devices.device) -> bool:
    return device.type == "cuda" and all(each is None or type(each) in (Tensor, Parameter) for each in tensors)


def _default_to_fused_or_foreach(
    params: Sequence[Tensor | None], differentiable: bool, use_fused: bool = False
) -> tuple[bool, bool]:
    """Never fused, since clorch lacks the `_fused_` functions that the caller would go on to use."""
    return False, not differentiable and all(
        each is None or _has_foreach_support([each], each.device) for each in params
    )


def _get_capturable_supported_devices(supports_xla: bool = True) -> list[str]:
    return ["cuda"]


def _get_scalar_dtype(is_fused: bool | None = None) -> dtypes.dtype:
    return dtypes.float64 if dtypes.default is dtypes.float64 and not is_fused else dtypes.float32


def _get_value(x: Any) -> Any:
    return x.item() if isinstance(x, Tensor) else x


def _view_as_real(params: list[Tensor], *state_and_grads: list[Tensor]) -> None:
    for place in [place for place, param in enumerate(params) if param.is_complex()]:
        for tensors in (params, *state_and_grads):
            tensors[place] = view_as_real(tensors[place])


def _group_tensors_by_device_and_dtype(
    tensorlistlist: Sequence[Sequence[Any]], with_indices: bool = False
) -> dict[tuple[devices.device, dtypes.dtype], _Group]:
    """The first list decides each place's group. Any other may be empty."""
    if not tensorlistlist or not tensorlistlist[0]:
        raise RuntimeError("The first list of tensors to group must not be empty")
    if any(len(tensors) not in (0, len(tensorlistlist[0])) for tensors in tensorlistlist):
        raise RuntimeError("Each list of tensors to group must be as long as the first, or empty")
    places: dict[tuple[devices.device, dtypes.dtype], list[int]] = {}
    for place, first in enumerate(tensorlistlist[0]):
        places.setdefault((first.device, first.dtype), []).append(place)
    return {
        key: ([[tensors[at] for at in chosen if tensors] for tensors in tensorlistlist], chosen if with_indices else [])
        for key, chosen in places.items()
    }


@contextlib.contextmanager
def _enable_get_lr_call(scheduler: Any) -> Iterator[None]:
    """Schedulers of libraries enter this in their own `step`, so that `get_lr` does not warn."""
    scheduler._get_lr_called_within_step = True
    try:
        yield
    finally:
        scheduler._get_lr_called_within_step = False

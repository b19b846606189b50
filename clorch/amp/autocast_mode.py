"""Regions in which ops choose their own precision."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices, dtypes
from clorch.amp._casting import DEFAULT_DTYPES, is_eligible, set_enabled, settings

__all__ = [
    "autocast",
    "autocast_decrement_nesting",
    "autocast_increment_nesting",
    "clear_autocast_cache",
    "get_autocast_cpu_dtype",
    "get_autocast_dtype",
    "get_autocast_gpu_dtype",
    "is_autocast_cache_enabled",
    "is_autocast_cpu_enabled",
    "is_autocast_enabled",
    "set_autocast_cache_enabled",
    "set_autocast_cpu_dtype",
    "set_autocast_cpu_enabled",
    "set_autocast_dtype",
    "set_autocast_enabled",
    "set_autocast_gpu_dtype",
]

_Function = Callable[..., Any]


def is_autocast_available(device_type: str) -> bool:
    return devices.device(device_type).type in DEFAULT_DTYPES


def _checked_type(device_type: str) -> str:
    if not isinstance(device_type, str):
        raise TypeError(f"argument 'device_type' must be str, not {type(device_type).__name__}")
    if not is_autocast_available(device_type):
        raise RuntimeError(f"autocast does not know the device_type '{device_type}'")
    return devices.device(device_type).type


def _checked_flag(enabled: Any) -> bool:
    if not isinstance(enabled, bool):
        raise TypeError(f"autocast: enabled takes a bool, not {type(enabled).__name__}")
    return enabled


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return settings.enabled[_checked_type(device_type)]


def set_autocast_enabled(device_type: str | bool = "cuda", enabled: bool | None = None) -> None:
    """Given only a bool, it applies to CUDA."""
    if isinstance(device_type, bool):
        set_enabled("cuda", device_type)
    else:
        set_enabled(_checked_type(device_type), _checked_flag(enabled))


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    return settings.dtypes[_checked_type(device_type)]


def set_autocast_dtype(device_type: str, dtype: dtypes.dtype) -> None:
    settings.dtypes[_checked_type(device_type)] = dtypes.resolve(dtype)


def is_autocast_cache_enabled() -> bool:
    return settings.caches


def set_autocast_cache_enabled(enabled: bool) -> None:
    settings.caches = _checked_flag(enabled)


def clear_autocast_cache() -> None:
    settings.weights.clear()


def autocast_increment_nesting() -> int:
    settings.depth += 1
    return settings.depth


def autocast_decrement_nesting() -> int:
    settings.depth -= 1
    return settings.depth


def _deprecated(function: _Function, device_type: str) -> _Function:
    def call(*args: Any) -> Any:
        message = f"This function is deprecated. Use torch.{function.__name__} with the device type '{device_type}'"
        warnings.warn(message, DeprecationWarning, stacklevel=2)
        return function(device_type, *args)

    return call


is_autocast_cpu_enabled = _deprecated(is_autocast_enabled, "cpu")
set_autocast_cpu_enabled = _deprecated(set_autocast_enabled, "cpu")
get_autocast_cpu_dtype = _deprecated(get_autocast_dtype, "cpu")
set_autocast_cpu_dtype = _deprecated(set_autocast_dtype, "cpu")
get_autocast_gpu_dtype = _deprecated(get_autocast_dtype, "cuda")
set_autocast_gpu_dtype = _deprecated(set_autocast_dtype, "cuda")


class autocast:
    """A context manager and decorator. Inside it, products and convolutions on `device_type` run in `dtype`, and ops
    that need range run in float32. It applies to the current thread."""

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: device_type takes a str such as 'cuda', not {type(device_type)}")
        self.device = _checked_type(device_type)
        self.fast_dtype = settings.dtypes[self.device] if dtype is None else dtypes.resolve(dtype)
        self._cache_enabled = settings.caches if cache_enabled is None else cache_enabled
        obstacle = self._obstacle() if _checked_flag(enabled) else None
        if obstacle is not None:
            warnings.warn(f"{obstacle}. Disabling autocast.", UserWarning, stacklevel=2)
        self._enabled = enabled and obstacle is None
        self._outer: list[tuple[bool, dtypes.dtype, bool]] = []

    def _obstacle(self) -> str | None:
        if self.device == "cuda":
            return None if devices.gpu_count() else "CUDA is not available"
        if self.fast_dtype in (dtypes.bfloat16, dtypes.float16):
            return None
        return f"{self.device.upper()} autocast cannot run in this dtype: use bfloat16 or float16"

    def _switch_to(self, enabled: bool, dtype: dtypes.dtype, caches: bool) -> None:
        settings.dtypes[self.device], settings.caches = dtype, caches
        set_enabled(self.device, enabled)

    def __enter__(self) -> autocast:
        self._outer.append((settings.enabled[self.device], settings.dtypes[self.device], settings.caches))
        self._switch_to(self._enabled, self.fast_dtype, self._cache_enabled)
        autocast_increment_nesting()
        return self

    def __exit__(self, *exception: object) -> None:
        if autocast_decrement_nesting() == 0:
            clear_autocast_cache()
        self._switch_to(*self._outer.pop())

    def __call__(self, func: _Function) -> _Function:
        if not callable(func):
            raise TypeError(f"autocast decorates a callable, not {type(func).__name__}")

        @functools.wraps(func)
        def call(*args: Any, **kwargs: Any) -> Any:
            with autocast(self.device, self.fast_dtype, self._enabled, self._cache_enabled):
                return func(*args, **kwargs)

        return call


def _cast_nested(value: Any, device_type: str, dtype: dtypes.dtype) -> Any:
    if isinstance(value, Tensor):
        return value.to(dtype) if is_eligible(value, device_type) else value
    if isinstance(value, dict):
        return {key: _cast_nested(item, device_type, dtype) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_cast_nested(item, device_type, dtype) for item in value)
    return value


def custom_fwd(fwd: _Function | None = None, *, device_type: str, cast_inputs: dtypes.dtype | None = None) -> _Function:
    """Decorates a `Function.forward`. With `cast_inputs`, it runs in that dtype in place of autocast."""
    kind = _checked_type(device_type)
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        enabled = settings.enabled[kind]
        ctx._dtype, ctx._fwd_used_autocast = settings.dtypes[kind], enabled and cast_inputs is None
        if not enabled or cast_inputs is None:
            return fwd(ctx, *args, **kwargs)
        with autocast(kind, enabled=False):
            return fwd(ctx, *_cast_nested(args, kind, cast_inputs), **_cast_nested(kwargs, kind, cast_inputs))

    return forward


def custom_bwd(bwd: _Function | None = None, *, device_type: str) -> _Function:
    """Decorates a `Function.backward`, so that it runs with the autocast settings that its forward had."""
    kind = _checked_type(device_type)
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        with autocast(kind, ctx._dtype, ctx._fwd_used_autocast):
            return bwd(ctx, *args, **kwargs)

    return backward

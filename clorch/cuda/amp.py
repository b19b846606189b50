"""The older, CUDA-only spellings of `torch.amp`."""

from __future__ import annotations

import warnings
from typing import Any

from clorch import amp
from clorch._core.support.missing import missing_names
from clorch._runtime.ir import dtypes

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]


def _warn_deprecated(name: str) -> None:
    message = f"`torch.cuda.amp.{name}` is deprecated. Use `torch.amp.{name}` with the device type 'cuda'"
    warnings.warn(message, FutureWarning, stacklevel=3)


class autocast(amp.autocast):
    def __init__(self, enabled: bool = True, dtype: dtypes.dtype = dtypes.float16, cache_enabled: bool = True) -> None:
        _warn_deprecated("autocast")
        super().__init__("cuda", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        _warn_deprecated("GradScaler")
        super().__init__("cuda", init_scale, growth_factor, backoff_factor, growth_interval, enabled)


def custom_fwd(fwd: Any = None, *, cast_inputs: dtypes.dtype | None = None) -> Any:
    _warn_deprecated("custom_fwd")
    return amp.custom_fwd(fwd, device_type="cuda", cast_inputs=cast_inputs)


def custom_bwd(bwd: Any) -> Any:
    _warn_deprecated("custom_bwd")
    return amp.custom_bwd(bwd, device_type="cuda")


__getattr__ = missing_names(__name__)

"""The older, CPU-only spellings of `torch.amp`."""

from __future__ import annotations

from clorch import amp
from clorch._core.support.missing import missing_names
from clorch._runtime.ir import dtypes
from clorch._runtime.observe import callsite

__all__ = ["GradScaler", "autocast"]


def _warn_deprecated(name: str) -> None:
    message = f"`torch.cpu.amp.{name}` is deprecated. Use `torch.amp.{name}` with the device type 'cpu'"
    callsite.warn(message, FutureWarning)


class autocast(amp.autocast):
    def __init__(self, enabled: bool = True, dtype: dtypes.dtype = dtypes.bfloat16, cache_enabled: bool = True) -> None:
        _warn_deprecated("autocast")
        super().__init__("cpu", dtype, enabled, cache_enabled)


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
        super().__init__("cpu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)


__getattr__ = missing_names(__name__)

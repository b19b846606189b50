"""oneDNN's tensor layout, which clorch does not have. The switches are hints: the CPU computes in full precision."""

from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

from clorch._core.support.missing import missing_names
from clorch.backends._flags import flags_within, replace_flags

__all__ = ["deterministic", "enabled", "flags", "is_available", "set_flags"]

enabled = True
deterministic = False
allow_tf32: bool | None = None
fp32_precision = "none"
conv, matmul, rnn = (SimpleNamespace(fp32_precision="none") for _ in range(3))


def is_available() -> bool:
    return False


def set_flags(
    _enabled: bool | None = None,
    _deterministic: bool | None = None,
    _allow_tf32: bool | None = None,
    _fp32_precision: str = "none",
) -> tuple[Any, ...]:
    return replace_flags(
        __name__, enabled=_enabled, deterministic=_deterministic, allow_tf32=_allow_tf32, fp32_precision=_fp32_precision
    )


def flags(
    enabled: bool = False, deterministic: bool = False, allow_tf32: bool = True, fp32_precision: str = "none"
) -> AbstractContextManager[None]:
    return flags_within(__name__, **locals())


__getattr__ = missing_names(__name__)

"""Hints about the kernel for `scaled_dot_product_attention`. They can be set and read back, and change no result."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator

from clorch._core.support.missing import missing_names
from clorch.backends import cuda
from clorch.nn.attention import bias

__all__ = ["WARN_FOR_UNFUSED_KERNELS", "SDPBackend", "sdpa_kernel"]

WARN_FOR_UNFUSED_KERNELS = False


class SDPBackend(enum.Enum):
    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4

    def __index__(self) -> int:
        return self.value


@contextlib.contextmanager
def sdpa_kernel(backends: list[SDPBackend] | SDPBackend, set_priority: bool = False) -> Iterator[dict[str, object]]:
    """Inside the block, `backends.cuda` reports only `backends` as enabled."""
    if not isinstance(backends, list | SDPBackend):
        raise AssertionError(f"backends must be an SDPBackend or a list of them, not {type(backends).__name__}")
    chosen = backends if isinstance(backends, list) else [backends]
    with cuda.sdp_kernel(
        enable_flash=SDPBackend.FLASH_ATTENTION in chosen,
        enable_math=SDPBackend.MATH in chosen,
        enable_mem_efficient=SDPBackend.EFFICIENT_ATTENTION in chosen,
        enable_cudnn=SDPBackend.CUDNN_ATTENTION in chosen,
    ) as details:
        yield details


__getattr__ = missing_names(__name__, {name: name for name in ("flex_attention", "varlen")})

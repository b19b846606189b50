"""Switches for convolutions on a GPU. Those for TF32 and determinism are honoured, and the rest are hints."""

from __future__ import annotations

import contextlib
import importlib.metadata
from typing import Any

from clorch._core.settings import precision
from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices, dtypes
from clorch.backends._flags import add_properties, checked_flag, flags_within, fp32_property, replace_flags

__all__ = ["flags", "is_acceptable", "is_available", "set_flags", "version"]

enabled = True
benchmark = False
benchmark_limit = 10
depthwise_kernel = "auto"
deterministic: bool
allow_tf32: bool
fp32_precision: str


class _Convolutions:
    fp32_precision = fp32_property("conv")


class _Recurrences:
    """A hint: the products in a recurrent layer follow `backends.cuda.matmul`."""

    fp32_precision = fp32_property("rnn")


conv, rnn = _Convolutions(), _Recurrences()


def _set_tf32(module: Any, allowed: bool) -> None:
    conv.fp32_precision = rnn.fp32_precision = "tf32" if checked_flag("allow_tf32", allowed) else "none"


def _set_deterministic(module: Any, deterministic: bool) -> None:
    precision.set_deterministic(checked_flag("deterministic", deterministic))


add_properties(
    __name__,
    allow_tf32=property(lambda module: conv.fp32_precision == "tf32", _set_tf32),
    deterministic=property(lambda module: precision.is_deterministic(), _set_deterministic),
    fp32_precision=fp32_property("cuda"),
)


def is_available() -> bool:
    return devices.gpu_count() > 0


def version() -> int | None:
    """The version of the cuDNN package that JAX uses, as 90100 for 9.1.0, or None if there is none."""
    from packaging.version import Version

    for cuda_major in (13, 12) if is_available() else ():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            installed = Version(importlib.metadata.version(f"nvidia-cudnn-cu{cuda_major}"))
            return installed.major * 10000 + installed.minor * 100 + installed.micro
    return None


def flags(
    enabled: bool = False,
    benchmark: bool = False,
    benchmark_limit: int = 10,
    deterministic: bool = False,
    allow_tf32: bool = True,
    fp32_precision: str = "none",
    depthwise_kernel: str = "auto",
) -> contextlib.AbstractContextManager[None]:
    """Set all the switches for the length of a block."""
    return flags_within(__name__, **locals())


def set_flags(
    _enabled: bool | None = None,
    _benchmark: bool | None = None,
    _benchmark_limit: int | None = None,
    _deterministic: bool | None = None,
    _allow_tf32: bool | None = None,
    _fp32_precision: str = "none",
    _depthwise_kernel: str | None = None,
) -> tuple[Any, ...]:
    """Set the switches that are given, and return what all of them were."""
    return replace_flags(__name__, **{name.removeprefix("_"): setting for name, setting in locals().items()})


def is_acceptable(tensor: Tensor) -> bool:
    return enabled and tensor.is_cuda and tensor.dtype in (dtypes.float16, dtypes.float32, dtypes.float64)


__getattr__ = missing_names(__name__)

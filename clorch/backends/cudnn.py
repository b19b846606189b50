"""Hints for convolutions on a GPU. They can be set and read back, and XLA does not consult them."""

from __future__ import annotations

import contextlib
import importlib.metadata
from collections.abc import Iterator
from types import SimpleNamespace

from clorch._core.missing import missing_names
from clorch._runtime import devices

__all__ = ["flags", "is_available", "version"]

enabled = True
benchmark = False
benchmark_limit = 10
deterministic = False
allow_tf32 = True
fp32_precision = "none"
depthwise_kernel = "auto"
conv = SimpleNamespace(fp32_precision="tf32")
rnn = SimpleNamespace(fp32_precision="tf32")


def is_available() -> bool:
    return bool(devices.gpus())


def version() -> int | None:
    """The version of the cuDNN package that JAX uses, as 90100 for 9.1.0, or None if there is none."""
    for cuda_major in (13, 12) if is_available() else ():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            major, minor, patch = importlib.metadata.version(f"nvidia-cudnn-cu{cuda_major}").split(".")[:3]
            return int(major) * 10000 + int(minor) * 100 + int(patch)
    return None


@contextlib.contextmanager
def flags(
    enabled: bool = False,
    benchmark: bool = False,
    benchmark_limit: int = 10,
    deterministic: bool = False,
    allow_tf32: bool = True,
    fp32_precision: str = "none",
    depthwise_kernel: str = "auto",
) -> Iterator[None]:
    """Set all the hints for the length of a block."""
    given = dict(locals())
    previous = {name: globals()[name] for name in given}
    globals().update(given)
    try:
        yield
    finally:
        globals().update(previous)


__getattr__ = missing_names(__name__)

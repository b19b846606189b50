"""The "mps" device, which clorch does not have. With JAX's Metal plug-in, Apple's GPU is "cuda"."""

import platform

from clorch._core.support.missing import missing_names
from clorch._core.support.versions import TorchVersion

__all__ = ["is_available", "is_built", "is_macos13_or_newer", "is_macos_or_newer"]


def is_built() -> bool:
    return False


is_available = is_built


def is_macos_or_newer(major: int, minor: int) -> bool:
    release = platform.mac_ver()[0]
    return bool(release) and TorchVersion(release) >= (major, minor)


def is_macos13_or_newer(minor: int = 0) -> bool:
    return is_macos_or_newer(13, minor)


__getattr__ = missing_names(__name__)

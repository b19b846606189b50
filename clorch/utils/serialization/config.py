"""The settings of `torch.save` and `torch.load`, which hold for every thread."""

from __future__ import annotations

import contextlib
import dataclasses
import mmap as _mmap
from collections.abc import Iterator
from typing import Any

__all__ = ["load", "patch", "save"]


@dataclasses.dataclass(slots=True)
class _Load:
    mmap: bool = False
    # A `LoadEndianness`, for files that do not state their byte order.
    endianness: Any = None
    mmap_flags: int | None = getattr(_mmap, "MAP_PRIVATE", None)
    # A hint for speed. Offsets are always read from the file.
    calculate_storage_offsets: bool = False


@dataclasses.dataclass(slots=True)
class _Save:
    compute_crc32: bool = True
    # A hint for speed. JAX stages its own transfers.
    use_pinned_memory_for_d2h: bool = False
    storage_alignment: int = 64


load, save = _Load(), _Save()


@contextlib.contextmanager
def patch(arg1: str | dict[str, Any] | None = None, arg2: Any = None, **kwargs: Any) -> Iterator[None]:
    """Change settings for a block or a function. It takes a name such as "load.mmap" and a value, or a dict."""
    changes = {arg1: arg2} if isinstance(arg1, str) else arg1 or {}
    with contextlib.ExitStack() as undoing:
        for path, value in (changes | kwargs).items():
            group, _, name = path.partition(".")
            owner = {"load": load, "save": save}.get(group)
            if not hasattr(owner, name):
                raise AttributeError(f"torch.utils.serialization.config has no setting {path!r}")
            undoing.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield

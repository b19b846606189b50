"""Checks that a rank can make alone, before it meets the others."""

from __future__ import annotations

import zlib
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch.optim._sharding import is_dtensor


def require_tensor(given: Any) -> None:
    if not isinstance(given, Tensor):
        raise TypeError(f"This collective takes tensors, not {type(given).__name__}")
    if is_dtensor(given):
        raise NotImplementedError("A collective takes plain tensors. Pass a DTensor's to_local() or full_tensor()")


def described(tensor: Tensor) -> str:
    """What all ranks must agree on about a tensor."""
    require_tensor(tensor)
    return f"{tensor.numel()} {str(tensor.dtype).removeprefix('torch.')}"


def require_same_type(tensor: Tensor, other: Tensor) -> None:
    require_tensor(tensor)
    require_tensor(other)
    if tensor.dtype is not other.dtype or tensor.device is not other.device:
        raise ValueError(
            f"A collective's tensors share one dtype and device, but these are {tensor.dtype} on {tensor.device} "
            f"and {other.dtype} on {other.device}"
        )


def require_list(parts: Any, like: Tensor, count: int, name: str) -> None:
    if not isinstance(parts, list):
        raise TypeError(f"`{name}` is a list of tensors, not {type(parts).__name__}")
    if len(parts) != count:
        raise RuntimeError(f"`{name}` must hold one tensor for each of the {count} ranks, but it holds {len(parts)}")
    for part in parts:
        require_same_type(part, like)


def require_parts(parts: Any, like: Tensor, count: int, name: str, only: int | None = None) -> None:
    """Each part, or `only` that one, has as many elements as `like`."""
    require_list(parts, like, count, name)
    for index, part in enumerate(parts):
        if only in (None, index) and part.numel() != like.numel():
            raise RuntimeError(f"{name}[{index}] has {part.numel()} elements, but must have {like.numel()}")


def described_parts(parts: list[Tensor]) -> str:
    """What all ranks must agree on about a list of tensors of one dtype. Its length is bounded."""
    sizes = [part.numel() for part in parts]
    if len(set(sizes)) == 1:
        return described(parts[0])
    return f"{sum(sizes)} {parts[0].dtype} in uneven parts (checksum {zlib.crc32(repr(sizes).encode()):08x})"


def require_whole(whole: Tensor, part: Tensor, count: int) -> None:
    require_same_type(whole, part)
    if whole.numel() != count * part.numel():
        raise RuntimeError(f"A tensor of {whole.numel()} elements is not {count} ranks' parts of {part.numel()} each")


def require_on_root_only(given: Any, is_root: bool, name: str) -> None:
    if bool(given) != is_root:
        raise ValueError(f"Argument `{name}` must be given on the root rank, and on no other")

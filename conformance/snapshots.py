"""What a call did, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from conformance.portable import Array, mapped


@dataclass(frozen=True)
class Snapshot:
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    dtype: str
    placement: str
    values: Any  # A copy of the tensor until it is settled, then a NumPy array. None on the meta device.


@dataclass(frozen=True)
class Raised:
    types: tuple[str, ...]  # The exception's class, then its bases.
    message: str

    @classmethod
    def of(cls, error: BaseException) -> Raised:
        return cls(tuple(base.__name__ for base in type(error).__mro__), str(error).strip().partition("\n")[0][:240])

    def __str__(self) -> str:
        return f"{self.types[0]}: {self.message}"


def short_name(constant: Any) -> str:
    return str(constant).removeprefix("torch.")


def as_numpy(tensor: Any) -> Array:
    tensor, dtype = tensor.cpu(), short_name(tensor.dtype)
    if dtype == "bfloat16" or dtype.startswith("float8"):
        tensor = tensor.float()
    elif dtype == "complex32":
        tensor = tensor.cfloat()
    array: Array = tensor.numpy().copy()
    return array


def captured(lib: Any, device: str, tree: Any) -> Any:
    """Note every tensor without reading it, so that many calls can run as one program."""

    def capture(leaf: Any) -> Any:
        if not isinstance(leaf, lib.Tensor):
            return leaf
        layout, place = short_name(leaf.layout), leaf.device.type
        strided = layout == "strided"
        copy = None if place == "meta" else leaf.detach().clone() if strided else leaf.detach().to_dense()
        layout += "" if strided else f" with {leaf.dense_dim()} dense dimensions"
        placement = f"{layout} on {'the device under test' if place == device else place}"
        return Snapshot(tuple(leaf.shape), leaf.stride() if strided else None, short_name(leaf.dtype), placement, copy)

    return mapped(capture, tree)


def settled(tree: Any) -> Any:
    def settle(leaf: Any) -> Any:
        if isinstance(leaf, Snapshot) and leaf.values is not None:
            return replace(leaf, values=as_numpy(leaf.values))
        return leaf

    return mapped(settle, tree)

"""Small functions that PyTorch's `serialization` makes public, and that clorch's own code does not need."""

from __future__ import annotations

import pkgutil
import tempfile
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from clorch import storage
from clorch._runtime.observe import callsite


class StorageType:
    """Stands for a storage class in a pickle, by its name."""

    def __init__(self, name: str) -> None:
        self.dtype = {known: dtype for dtype, known in storage._dtype_to_storage_type_map().items()}[name]

    def __str__(self) -> str:
        return f"StorageType(dtype={self.dtype})"


def mkdtemp() -> tempfile.TemporaryDirectory[str]:
    """A folder for the length of a block."""
    return tempfile.TemporaryDirectory()


def normalize_storage_type(storage_type: type) -> Any:
    """The CPU's class for the same dtype."""
    return pkgutil.resolve_name(f"clorch:{storage_type.__name__}")


def storage_to_tensor_type(storage: Any) -> Any:
    """`FloatTensor` for a `FloatStorage`, and so on."""
    return pkgutil.resolve_name(storage.type().replace("torch", "clorch").replace("Storage", "Tensor"))


def check_module_version_greater_or_equal(
    module: ModuleType, req_version_tuple: Sequence[Any], error_if_malformed: bool = True
) -> bool:
    """Each part of the version is read as the type of the part that it is compared with."""
    try:
        parts = module.__version__.split(".")[: len(req_version_tuple)]
        found = [type(needed)(part) for needed, part in zip(req_version_tuple, parts, strict=True)]
    except ValueError:
        problem = f"The version {module.__version__!r} of {module.__name__} cannot be compared with {req_version_tuple}"
        if error_if_malformed:
            raise RuntimeError(problem) from None
        callsite.warn(f"{problem}, and is taken to be new enough")
        return True
    return found >= list(req_version_tuple)

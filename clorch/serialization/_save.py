"""`save`."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
from typing import IO, Any

from clorch import storage
from clorch._runtime.ir import dtypes
from clorch.serialization import _archive, _legacy, _names
from clorch.serialization._destination import replacing

DEFAULT_PROTOCOL = 2

FileLike = str | os.PathLike[str] | IO[bytes]


def save(
    obj: object,
    f: FileLike,
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
) -> None:
    """Write `obj` to a path or a binary file. A path keeps its old contents unless the whole save succeeds."""
    if not isinstance(f, str | os.PathLike) and not hasattr(f, "write"):
        raise AttributeError(f"f takes a path, or an object that has a 'write' attribute, not {type(f).__name__}")
    references = _References(legacy=not _use_new_zipfile_serialization)

    class Pickler(pickle_module.Pickler):
        def persistent_id(self, obj: Any) -> Any:
            return references.to(obj) if isinstance(obj, storage._Elements) else None

    buffer = io.BytesIO()
    Pickler(buffer, protocol=pickle_protocol).dump(obj)
    pickled = _names.with_saved_names(buffer.getvalue())
    with replacing(f) if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        if _use_new_zipfile_serialization:
            records = ((key, each.untyped()._bytes()) for key, each in references.storages.items())
            _archive.write(file, pickled, records, not _disable_byteorder_record)
        else:
            _legacy.write(file, pickled, references.storages, pickle_protocol)
        if hasattr(file, "flush"):
            file.flush()


class _References:
    """Numbers the storages that a pickle refers to. Their bytes are written beside it."""

    def __init__(self, legacy: bool) -> None:
        self.view_field = (None,) if legacy else ()
        self.keys: dict[int, str] = {}
        self.storages: dict[str, storage.TypedStorage] = {}

    def to(self, given: Any) -> tuple[Any, ...]:
        typed = isinstance(given, storage.TypedStorage)
        dtype = given.dtype if typed else dtypes.uint8
        if dtype not in storage._CLASSES:
            raise RuntimeError(f"A storage of {dtype} can only be saved as its untyped()")
        key = self.keys.setdefault(id(given._cell), str(len(self.keys)))
        first = self.storages.setdefault(key, storage._typed(given.untyped(), dtype))
        if first.dtype is not dtype:
            raise RuntimeError(
                f"Cannot save one block of memory as both {first.dtype} and {dtype}. Save a clone() of one of the views"
            )
        kind = storage._CLASSES[dtype] if typed else storage.UntypedStorage
        return "storage", kind, key, str(given.device), given.size(), *self.view_field

"""`save`."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import sys
from typing import IO, Any

from clorch.serialization import _legacy, _names, _sources
from clorch.serialization._archive_writer import ArchiveWriter
from clorch.serialization._destination import replacing
from clorch.serialization._locations import location_tag
from clorch.storage import NAMED, TypedStorage, UntypedStorage
from clorch.storage._thread_options import thread_options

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
    if thread_options.skip_data and not _use_new_zipfile_serialization:
        raise RuntimeError("skip_data needs the zip format. Leave out _use_new_zipfile_serialization=False")
    references = _References(legacy=not _use_new_zipfile_serialization)

    class Pickler(pickle_module.Pickler):
        def persistent_id(self, obj: Any) -> Any:
            return references.to(obj)

    buffer = io.BytesIO()
    Pickler(buffer, protocol=pickle_protocol).dump(obj)
    pickled = _names.with_saved_names(buffer.getvalue())
    with replacing(f) if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        if _use_new_zipfile_serialization:
            archive = ArchiveWriter(file, is_new=file is not f)
            _write_archive(archive, pickled, references.storages, not _disable_byteorder_record)
        else:
            _legacy.write(file, pickled, references.storages, pickle_protocol)
        if hasattr(file, "flush"):
            file.flush()


def _write_archive(
    archive: ArchiveWriter, pickled: bytes, storages: dict[str, TypedStorage], with_byte_order: bool
) -> None:
    archive.add("data.pkl", pickled)
    if with_byte_order:
        archive.add("byteorder", sys.byteorder.encode())
    for key, each in storages.items():
        if thread_options.skip_data:
            archive.reserve(f"data/{key}", each.nbytes())
        else:
            archive.add(f"data/{key}", each.untyped()._bytes())
    archive.add("version", b"3\n")
    archive.finish()


class _References:
    """Numbers the storages that a pickle refers to. Their bytes are written beside it."""

    def __init__(self, legacy: bool) -> None:
        self.is_legacy = legacy
        self.keys: dict[int, str] = {}
        self.storages: dict[str, TypedStorage] = {}
        self.classes: set[type] = set()

    def to(self, given: Any) -> tuple[Any, ...] | None:
        """What stands for an object in the pickle, or None if it is pickled as usual."""
        if isinstance(given, TypedStorage | UntypedStorage):
            return self._to_storage(given)
        if self.is_legacy and _sources.is_users_module(given) and given not in self.classes:
            self.classes.add(given)
            return "module", given, *_sources.source_of(given)
        return None

    def _to_storage(self, given: TypedStorage | UntypedStorage) -> tuple[Any, ...]:
        dtype, untyped = getattr(given, "dtype", given._dtype), given.untyped()
        if dtype not in NAMED["cpu"]:
            raise RuntimeError(f"A storage of {dtype} can only be saved as its untyped()")
        key = self.keys.setdefault(given._cdata, str(len(self.keys)))
        first = self.storages.setdefault(key, TypedStorage(wrap_storage=untyped, dtype=dtype))
        if first.dtype is not dtype and given.nbytes():
            raise RuntimeError(
                f"Cannot save one block of memory as both {first.dtype} and {dtype}. Save a clone() of one of the views"
            )
        kind = UntypedStorage if given is untyped else NAMED["cpu"][dtype]
        reference = "storage", kind, key, location_tag(untyped), given.size()
        return (*reference, None) if self.is_legacy else reference

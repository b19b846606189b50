"""Answers a pickle's references to what is kept beside it."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from clorch._runtime.ir import devices, dtypes
from clorch._runtime.memory.storage import Storage as Cell
from clorch.serialization import _archive, _legacy, _sources
from clorch.serialization._locations import restorer
from clorch.storage import TypedStorage, UntypedStorage, is_storage
from clorch.storage._thread_options import thread_options
from clorch.storage._untyped_storage import handle_of, holding, swapped

Checkpoint = _archive.Archive | _legacy.Stream


def _malformed() -> pickle.UnpicklingError:
    return pickle.UnpicklingError("The checkpoint's pickle is damaged: it has a malformed reference to a storage")


def _as_text(field: Any) -> Any:
    """With `encoding="bytes"`, the strings in a pickle from Python 2 arrive as bytes."""
    return field.decode("latin1") if type(field) is bytes else field


class Storages:
    """Reads each storage once, when the pickle first refers to it."""

    def __init__(self, checkpoint: Checkpoint, map_location: Any) -> None:
        self.checkpoint, self.restore, self.placing = checkpoint, restorer(map_location), False
        self.needs_no_data = isinstance(map_location, str | devices.device) and str(map_location) == "meta"
        self.loaded: dict[str, UntypedStorage] = {}
        self.parts: dict[str, UntypedStorage] = {}

    def __enter__(self) -> Storages:
        self._outer, thread_options.restore = thread_options.restore, self._placed
        return self

    def __exit__(self, *exception: object) -> None:
        thread_options.restore = self._outer

    def load(self, reference: Any) -> Any:
        match tuple(map(_as_text, reference)) if isinstance(reference, tuple) else None:
            case ("module", kind, _, source):
                _sources.warn_if_changed(kind, source)
                return kind
            case ("storage", type() as kind, str(key), str(location), int(count), *part) if len(part) < 2:
                dtype = dtypes.uint8 if kind is UntypedStorage else getattr(kind, "dtype", None)
                if isinstance(dtype, dtypes.dtype):
                    if key not in self.loaded:
                        self.loaded[key] = self._placed(self._read(key, dtype, count), location)
                    return TypedStorage(wrap_storage=self._part(self.loaded[key], dtype, *part), dtype=dtype)
        raise _malformed()

    def _read(self, key: str, dtype: dtypes.dtype, count: int) -> UntypedStorage:
        checkpoint, nbytes = self.checkpoint, count * dtype.itemsize
        if (found := checkpoint.size_of(key)) != nbytes:
            raise _archive.damaged(f"storage {key} should have {nbytes} bytes, but its record has {found}")
        if self.needs_no_data:
            return UntypedStorage(nbytes, device=devices.META)
        if thread_options.skip_data:
            return holding(np.zeros(count, dtype._numpy))
        data = checkpoint.record(key)
        flat = (swapped(data, dtype) if checkpoint.swapped else data).view(dtype._numpy)
        if checkpoint.writes_through and nbytes:
            return handle_of(Cell.sharing(flat))
        return holding(np.require(flat, requirements="A"))

    def _placed(self, read: UntypedStorage, location: str) -> UntypedStorage:
        self.placing = True
        placed = self.restore(read, location)
        if not is_storage(placed):
            raise TypeError(f"map_location must return a storage or None, not {type(placed).__name__}")
        self.placing = False
        untyped: UntypedStorage = placed.untyped()
        return untyped

    def _part(self, whole: UntypedStorage, dtype: dtypes.dtype, part: Any = None) -> UntypedStorage:
        """Until PyTorch 0.4, a storage could be a slice of another."""
        match part:
            case None:
                return whole
            case (str() | bytes() as key, int(start), int(count)) if min(start, count) >= 0:
                span = slice(start * dtype.itemsize, (start + count) * dtype.itemsize)
                if span.stop <= whole.nbytes():
                    return self.parts.setdefault(_as_text(key), whole[span])
        raise _malformed()

"""`load`."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from clorch import storage
from clorch._runtime.ir import devices, dtypes
from clorch.serialization import _archive, _bounded, _legacy, _names, _opcodes, _restricted
from clorch.serialization._save import FileLike

MapLocation = Callable[[storage.UntypedStorage, str], Any] | devices.device | str | dict[str, str] | None
_Checkpoint = _archive.Archive | _legacy.Stream

# What is often found where a checkpoint was expected, by its first bytes.
_LOOKALIKES = {
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
    b"<": "a web page, perhaps from a download that failed",
    b"\x1f\x8b": "compressed with gzip. Decompress it first",
    b"\xef\xbb\xbf": "text, or was damaged by being saved as text",
    b"\x93NUMPY": "a NumPy array. Use numpy.load",
    b"\x80": "a plain pickle. Use pickle.load if you trust it",
}


def load(
    f: FileLike,
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read what `save` wrote, in clorch or in PyTorch. Only with `weights_only=False` can the file run code."""
    restricted = _is_restricted(weights_only, pickle_module)
    options = {"encoding": "utf-8", **pickle_load_args}
    with _opened(f, bool(mmap)) as checkpoint:
        storages = _Storages(checkpoint, _restorer(map_location))
        if not restricted:
            return _unrestricted(pickle_module or pickle, checkpoint.pickled, storages, options)
        unpickler: Any = _restricted.RestrictedUnpickler(checkpoint.pickled, **options)
        unpickler.persistent_load = storages.load
        try:
            return unpickler.load()
        except _bounded.MALFORMED as error:
            if storages.placing:  # The caller's own map_location raised.
                raise
            raise pickle.UnpicklingError(f"The checkpoint's pickle is damaged: {error!r}") from error


def _is_restricted(weights_only: bool | None, pickle_module: Any) -> bool:
    always, never = (
        os.environ.get(f"TORCH_FORCE_{name}WEIGHTS_ONLY_LOAD", "").lower() in ("1", "y", "yes", "true")
        for name in ("", "NO_")
    )
    if always and never:
        raise RuntimeError("Set only one of TORCH_FORCE_WEIGHTS_ONLY_LOAD and TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    restricted = always or (pickle_module is None and not never if weights_only is None else bool(weights_only))
    if restricted and pickle_module is not None:
        raise RuntimeError("weights_only=True uses its own unpickler, so it cannot take a pickle_module")
    return restricted


def _unrestricted(module: Any, pickled: bytes, storages: _Storages, options: dict[str, Any]) -> Any:
    class Unpickler(module.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return _names.find(module, name) if _names.is_inside(module, "torch") else super().find_class(module, name)

        def persistent_load(self, reference: Any) -> Any:
            return storages.load(reference)

    return Unpickler(io.BytesIO(pickled), **options).load()


def get_unsafe_globals_in_checkpoint(f: FileLike) -> list[str]:
    """The names in a checkpoint that `weights_only` would refuse. Nothing in the file is run."""
    with _opened(f, False) as checkpoint:
        named = _opcodes.globals_in(checkpoint.pickled)
    return sorted(".".join(_restricted.modern_name(*each)) for each in named if not _restricted.allowed_global(*each))


@contextlib.contextmanager
def _opened(f: FileLike, mapped: bool) -> Iterator[_Checkpoint]:
    is_path = isinstance(f, str | os.PathLike)
    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        head = _peek(file)
        zipped = head.startswith(_archive.SIGNATURE)
        if not zipped and not _legacy.recognizes(head):
            raise _not_a_checkpoint(head)
        if mapped and not zipped:
            raise RuntimeError("mmap=True needs a file in the zip format. Load this one and save it again")
        if mapped and not is_path:
            raise ValueError("mmap=True needs a path as f, not an open file")
        checkpoint = _archive.Archive(file, mapped) if zipped else _legacy.Stream(file)
        yield checkpoint
        if isinstance(checkpoint, _archive.Archive):
            checkpoint.checksums.verify()


def _peek(file: IO[bytes]) -> bytes:
    if isinstance(file, io.TextIOBase):
        raise TypeError("torch.load needs a file opened in binary mode ('rb')")
    try:
        start = file.tell()
        file.seek(start)
    except (AttributeError, OSError) as error:
        raise type(error)(
            f"{error}. torch.load needs a path or a file that can seek. Wrap the bytes in io.BytesIO"
        ) from None
    head = file.read(_legacy.HEAD_BYTES)
    file.seek(start)
    return head


def _not_a_checkpoint(head: bytes) -> Exception:
    if not head:
        return EOFError("Ran out of input: the file is empty or at its end. After saving to a buffer, call seek(0)")
    kind = next((kind for start, kind in _LOOKALIKES.items() if head.lstrip().startswith(start)), None)
    if head[8:10] == b'{"':
        kind = "a safetensors file. Use the safetensors package"
    found = f"It looks like it is {kind}" if kind else f"It starts with {head[:16]!r}"
    return pickle.UnpicklingError(f"This file was not written by torch.save. {found}")


class _Storages:
    """Reads each storage once, when the pickle first refers to it."""

    def __init__(self, checkpoint: _Checkpoint, restore: Callable[[storage.UntypedStorage, str], Any]) -> None:
        self.checkpoint, self.restore, self.placing = checkpoint, restore, False
        self.loaded: dict[str, storage.UntypedStorage] = {}

    def load(self, reference: Any) -> Any:
        match reference:
            case ("module", kind, *_):  # The old format keeps the source text of each Module class.
                return kind
            case ("storage", type() as kind, str(key), str(location), int(count), *view) if view in ([], [None]):
                dtype = dtypes.uint8 if kind is storage.UntypedStorage else getattr(kind, "dtype", None)
                if isinstance(dtype, dtypes.dtype):
                    if key not in self.loaded:
                        self.loaded[key] = self._read(key, dtype, count, location)
                    return storage._typed(self.loaded[key], dtype)
        raise pickle.UnpicklingError("The checkpoint's pickle is damaged: it has a malformed reference to a storage")

    def _read(self, key: str, dtype: dtypes.dtype, count: int, location: str) -> storage.UntypedStorage:
        flat = self.checkpoint.record(key, count * dtype.itemsize).view(dtype._numpy)
        if self.checkpoint.swapped:
            flat = flat.view(f"u{dtype.to_real().itemsize}").byteswap().view(dtype._numpy)
        self.placing = True
        placed = self.restore(storage._holding(np.require(flat, requirements="A")), location)
        if not storage.is_storage(placed):
            raise TypeError(f"map_location must return a storage or None, not {type(placed).__name__}")
        self.placing = False
        untyped: storage.UntypedStorage = placed.untyped()
        return untyped


def _restorer(map_location: Any) -> Callable[[storage.UntypedStorage, str], Any]:
    if isinstance(map_location, bytes):
        map_location = map_location.decode()
    if isinstance(map_location, str | devices.device):
        return lambda loaded, _: default_restore_location(loaded, str(map_location))
    if map_location is None or isinstance(map_location, dict):
        return lambda loaded, saved: default_restore_location(loaded, str((map_location or {}).get(saved, saved)))
    if not callable(map_location):
        raise TypeError(f"map_location must be a device, a string, a dict or a function, not {map_location!r}")

    def restore(loaded: storage.UntypedStorage, saved: str) -> Any:
        placed = map_location(loaded, saved)
        return default_restore_location(loaded, saved) if placed is None else placed

    return restore


def default_restore_location(storage: storage.UntypedStorage, location: str) -> Any:
    """`storage` on the device named `location`."""
    try:
        place = devices.resolve(location)
    except (AssertionError, RuntimeError) as error:
        raise RuntimeError(
            f"The file holds a tensor for the device '{location}', which is not available "
            f"({error}). Pass map_location='cpu' to torch.load"
        ) from None
    return storage.to(device=place)

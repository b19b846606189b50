"""`load`."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
from collections.abc import Callable, Iterator
from typing import IO, Any

from clorch._core.support.renamed import names_that_left
from clorch._runtime.ir import devices
from clorch._runtime.observe import callsite
from clorch.serialization import _archive, _bounded, _legacy, _names, _opcodes, _restricted, _safetensors
from clorch.serialization._save import FileLike
from clorch.serialization._storages import Checkpoint, Storages
from clorch.storage import UntypedStorage
from clorch.utils.serialization import config

__getattr__ = names_that_left(__name__, "clorch.serialization._locations", "default_restore_location")

MapLocation = Callable[[UntypedStorage, str], Any] | devices.device | str | dict[str, str] | None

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
    if isinstance(f, str | os.PathLike) and os.fsdecode(f).endswith(".safetensors"):
        return _load_safetensors(f, map_location)
    mapped = config.load.mmap if mmap is None else mmap
    with _opened(f, mapped) as checkpoint, Storages(checkpoint, map_location) as storages:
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


def _load_safetensors(path: str | os.PathLike[str], map_location: MapLocation) -> Any:
    if not isinstance(map_location, str | devices.device | None):
        raise RuntimeError("For a safetensors file, map_location is a device or its name")
    return {name: tensor.to(map_location or "cpu") for name, tensor in _safetensors.read(path).items()}


def _is_restricted(weights_only: bool | None, pickle_module: Any) -> bool:
    always, never = (
        os.environ.get(f"TORCH_FORCE_{name}WEIGHTS_ONLY_LOAD", "").lower() in ("1", "y", "yes", "true")
        for name in ("", "NO_")
    )
    if always and never:
        raise RuntimeError("Set only one of TORCH_FORCE_WEIGHTS_ONLY_LOAD and TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    if never and weights_only is None:
        callsite.warn("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD is set, so weights_only is False and the file may run any code")
    restricted = always or (pickle_module is None and not never if weights_only is None else bool(weights_only))
    if restricted and pickle_module is not None:
        raise RuntimeError("weights_only=True uses its own unpickler, so it cannot take a pickle_module")
    return restricted


def _unrestricted(module: Any, pickled: bytes, storages: Storages, options: dict[str, Any]) -> Any:
    class Unpickler(module.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return _names.find(module, name) if _names.is_pytorchs(module) else super().find_class(module, name)

        def persistent_load(self, reference: Any) -> Any:
            return storages.load(reference)

    return Unpickler(io.BytesIO(pickled), **options).load()


def get_unsafe_globals_in_checkpoint(f: FileLike) -> list[str]:
    """The names in a checkpoint that `weights_only` would refuse. Nothing in the file is run."""
    with _opened(f, False) as checkpoint:
        named = _opcodes.globals_in(checkpoint.pickled)
    return sorted(".".join(_restricted.modern_name(*each)) for each in named if not _restricted.allowed_global(*each))


@contextlib.contextmanager
def _opened(f: FileLike, mapped: bool) -> Iterator[Checkpoint]:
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
        kind = "a safetensors file. Give its path, which must end in .safetensors"
    found = f"It looks like it is {kind}" if kind else f"It starts with {head[:16]!r}"
    return pickle.UnpicklingError(f"This file was not written by torch.save. {found}")

"""Executables on disk. A file is a header naming the format's version, a SHA-256 digest, and the executable."""

from __future__ import annotations

import contextlib
import hashlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from clorch._runtime.system.drafts import draft_of

_HEADER = b"clorch program 1\n"
_DIGEST_BYTES = 32
_SUFFIX = ".clorch-program"
_LARGEST_FILE_BYTES = 1 << 30
_LARGEST_FOLDER_BYTES = 2 << 30

# How much this process may write to each folder before it lists that again.
_room: dict[Path, int] = {}


def folder() -> Path:
    chosen = os.environ.get("CLORCH_CACHE_DIR")
    if chosen:
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("clorch")


def _path(key: str) -> Path:
    return folder() / (key + _SUFFIX)


def read(key: str) -> bytes | None:
    """The stored executable, or None if it is missing, damaged, too large, or another user's."""
    try:
        status = _path(key).stat()
        # Loading an executable runs code from it.
        if status.st_size > _LARGEST_FILE_BYTES or (hasattr(os, "getuid") and status.st_uid != os.getuid()):
            return None
        content = _path(key).read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        _path(key).touch()
    start = len(_HEADER) + _DIGEST_BYTES
    payload = content[start:]
    return payload if content[:start] == _HEADER + hashlib.sha256(payload).digest() else None


def write(key: str, payload: bytes) -> None:
    try:
        folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        with draft_of(_path(key)) as draft:
            draft.write_bytes(_HEADER + hashlib.sha256(payload).digest() + payload)
        _evict_now_and_then(len(payload))
    except OSError as error:
        message = f"clorch cannot keep compiled programs in {folder()}: {error.strerror}. Set CLORCH_CACHE_DIR"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


@contextlib.contextmanager
def one_rank_at_a_time(key: str | None) -> Iterator[None]:
    """The ranks on a machine need the same programs at the same moment. One compiles, and the others then load."""
    with contextlib.ExitStack() as stack:
        if key is not None and os.environ.get("LOCAL_WORLD_SIZE", "1") != "1":
            with contextlib.suppress(OSError, ImportError):
                import fcntl

                folder().mkdir(parents=True, exist_ok=True, mode=0o700)
                path = _path(key).with_suffix(".clorch-lock")
                fcntl.flock(stack.enter_context(path.open("ab")), fcntl.LOCK_EX)
                stack.callback(path.unlink, missing_ok=True)
        yield


def discard(key: str) -> None:
    with contextlib.suppress(OSError):
        _path(key).unlink()


def clear() -> None:
    for path in folder().glob("*" + _SUFFIX):
        path.unlink(missing_ok=True)


def _evict_now_and_then(written: int) -> None:
    """Listing thousands of files takes longer than a small compilation, so the folder may pass its limit a little."""
    place = folder()
    _room[place] = _room.get(place, 0) - written
    if _room[place] < 0:
        _room[place] = _LARGEST_FOLDER_BYTES // 100
        _evict_least_recent()


def _evict_least_recent() -> None:
    entries = []
    for path in folder().glob("*" + _SUFFIX):
        with contextlib.suppress(FileNotFoundError):  # Another process may be evicting too.
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > _LARGEST_FOLDER_BYTES:
            path.unlink(missing_ok=True)

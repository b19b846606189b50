"""A store in a file that all its users can lock. It lists the requests that changed something, which each replays."""

from __future__ import annotations

import collections
import contextlib
import os
import secrets
import time
import weakref
from collections.abc import Iterator
from typing import BinaryIO

from clorch.distributed._errors import DistStoreError
from clorch.distributed._stores import messages
from clorch.distributed._stores.table import Absent, Table, TableStore

LARGEST_FILE = 1 << 30
_FORMAT = b"clorch store 1 "
_HEADER_SIZE = len(_FORMAT) + 16
_OPENED, _CLOSED = b"opened", b"closed"
_SECONDS_BETWEEN_LOOKS = 0.01
_SECONDS_FOR_THE_LOCK = 60


class _Journal:
    """This process's copy of what the file says. The file's lock also keeps threads apart."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._start_over(b"")

    def _start_over(self, header: bytes) -> None:
        self.header, self.position, self.table = header, _HEADER_SIZE, Table()
        self.users: collections.Counter[bytes] = collections.Counter()

    @contextlib.contextmanager
    def locked(self, seconds: float = _SECONDS_FOR_THE_LOCK) -> Iterator[BinaryIO]:
        """The file, read to its end. Opening it anew each time is what makes NFS show the others' writes."""
        import fcntl

        deadline = time.monotonic() + seconds
        try:
            while time.monotonic() < deadline:
                with open(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o644), "r+b") as file:
                    try:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        time.sleep(_SECONDS_BETWEEN_LOOKS / 10)
                        continue
                    try:
                        if os.fstat(file.fileno()).st_nlink:  # Or else its last user has just removed it.
                            self._catch_up(file)
                            yield file
                            return
                    except (Absent, DistStoreError, ValueError):
                        raise
                    except BaseException:
                        self._start_over(b"")  # The table may be ahead of the file.
                        raise
                    finally:
                        fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough if another thread has forked.
        except OSError as error:
            raise DistStoreError(f"The store's file {self.path} cannot be used: {error.strerror or error}") from None
        raise DistStoreError(f"Another process has kept {self.path} locked for {seconds:g} s")

    def _catch_up(self, file: BinaryIO) -> None:
        header = file.read(_HEADER_SIZE)
        if not header:
            header = _FORMAT + secrets.token_hex(8).encode()
            file.write(header)
            file.flush()
        if not header.startswith(_FORMAT) or len(header) < _HEADER_SIZE or file.seek(0, os.SEEK_END) > LARGEST_FILE:
            raise DistStoreError(f"{self.path} is not the file of a clorch store. Remove it, or choose another path")
        if header != self.header or file.tell() < self.position:
            self._start_over(header)
        file.seek(self.position)
        unread = bytearray(file.read())
        try:
            while request := messages.take(unread):
                if request in ([_OPENED], [_CLOSED]):
                    self.users[request[0]] += 1
                else:
                    self.table.answer(request)
        except (Absent, DistStoreError, LookupError, ValueError) as error:
            self._start_over(b"")
            raise DistStoreError(f"The store's file {self.path} is damaged ({error}). Remove it") from None
        self.position = file.seek(-len(unread), os.SEEK_CUR)
        if unread:  # A writer was killed.
            file.truncate()

    def record(self, file: BinaryIO, request: list[bytes]) -> None:
        if self.position + messages.SIZE.size + messages.size_of(request) > LARGEST_FILE:
            self._start_over(b"")
            raise DistStoreError(f"The store's file {self.path} is full: it takes {LARGEST_FILE:,} bytes of writes")
        file.write(messages.packed(request))
        file.flush()
        self.position = file.tell()

    def count_user(self, file: BinaryIO, event: bytes) -> None:
        self.record(file, [event])
        self.users[event] += 1


def _leave(journal: _Journal, world_size: int, owner: int) -> None:
    if os.getpid() == owner and os.path.exists(journal.path):
        with contextlib.suppress(DistStoreError), journal.locked(seconds=1) as file:
            journal.count_user(file, _CLOSED)
            if 0 <= world_size <= journal.users[_CLOSED] >= journal.users[_OPENED]:
                os.remove(journal.path)


class _Membership:
    """Lasts as long as a store or one of its clones."""


class FileStore(TableStore):
    """The file is removed once `world_size` stores have used it and all have gone."""

    def __init__(self, file_name: str, world_size: int = -1) -> None:
        self.path = os.fspath(file_name)
        self._journal, self._membership = _Journal(os.path.abspath(self.path)), _Membership()
        with self._journal.locked() as file:
            self._journal.count_user(file, _OPENED)
        weakref.finalize(self._membership, _leave, self._journal, world_size, os.getpid())

    def _request(self, request: list[bytes], seconds: float) -> list[bytes]:
        messages.size_of(request)
        deadline = time.monotonic() + seconds
        while True:
            try:
                with self._journal.locked() as file:
                    answer = self._journal.table.answer(request)
                    if self._journal.table.changed:
                        self._journal.record(file, request)
                    return answer
            except Absent:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(_SECONDS_BETWEEN_LOOKS)

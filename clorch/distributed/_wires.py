"""A plain socket to every other rank, for the notes that ranks exchange before data moves.

A collective of XLA's would take a millisecond for each note, and could not tell which rank has died.
"""

from __future__ import annotations

import contextlib
import hmac
import json
import os
import selectors
import socket
from collections.abc import Callable, Sequence
from typing import Any

from clorch.distributed import _network

_LONGEST_NOTE = 1 << 20
_SECONDS_FOR_A_GREETING = 5
# A machine that has vanished closes no socket. With these, one that is silent for a minute counts as gone.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
_LAST_WORDS = "failed"


class RankLost(Exception):
    """It says which rank, and why if that is known."""


class Wires:
    """Only one thread may use them, but any may `cut` them."""

    def __init__(
        self, rank: int, size: int, host: str, secret: str, address_book: Callable[[str], Callable[[int], str]]
    ) -> None:
        """`address_book` publishes this rank's address, and returns a function that waits for another's."""
        self._sockets: dict[int, socket.socket] = {}
        # The peers whose notes an exchange still lacks.
        self.awaited: list[int] = []
        self._unread = dict.fromkeys(range(size), b"")
        with _network.listener(host, 0) as server:
            server.listen(max(size, socket.SOMAXCONN))
            address_of = address_book(json.dumps([host, server.getsockname()[1]]))
            for peer in range(rank):
                self._keep(peer, socket.create_connection(tuple(json.loads(address_of(peer)))))
                self._sockets[peer].sendall(_greeting(secret, rank))
            expected = {_greeting(secret, peer): peer for peer in range(rank + 1, size)}
            while len(self._sockets) < size - 1:
                self._admit(server.accept()[0], expected)
        os.register_at_fork(after_in_child=self._close)  # A loader's workers must not keep a dead rank's wires open.

    def _admit(self, connection: socket.socket, expected: dict[bytes, int]) -> None:
        connection.settimeout(_SECONDS_FOR_A_GREETING)
        with contextlib.suppress(OSError):
            greeting = connection.recv(len(next(iter(expected))), socket.MSG_WAITALL)
            if greeting in expected and expected[greeting] not in self._sockets:
                return self._keep(expected[greeting], connection)
        connection.close()

    def _keep(self, peer: int, connection: socket.socket) -> None:
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        self._sockets[peer] = connection

    def exchange(self, peers: Sequence[int], note: Any) -> dict[int, Any]:
        """Send `note` to each peer, and return theirs."""
        self._send(peers, note)
        self.awaited = list(peers)
        while self.awaited:
            self.awaited = [peer for peer in self.awaited if self._next_note(peer) is None]
            self._read_any(self.awaited)
        notes = {}
        for peer in peers:
            line, _, self._unread[peer] = self._unread[peer].partition(b"\n")
            notes[peer] = json.loads(line)
        return notes

    def first_with(self, peers: Sequence[int], is_wanted: Callable[[Any], bool]) -> int:
        """The first peer whose next note is wanted, or any once none's can be. The note stays to be exchanged."""
        while True:
            notes = {peer: self._next_note(peer) for peer in peers}
            found = [peer for peer, note in notes.items() if note is not None and is_wanted(note)]
            silent = [peer for peer, note in notes.items() if note is None]
            if found or not silent:
                return (found or peers)[0]
            self._read_any(silent)

    def _send(self, peers: Sequence[int], note: Any) -> None:
        line = json.dumps(note).encode() + b"\n"
        for peer in peers:
            with contextlib.suppress(OSError):  # Reading will say why.
                self._sockets[peer].sendall(line)

    def _next_note(self, peer: int) -> Any:
        line, is_whole, _ = self._unread[peer].partition(b"\n")
        note = json.loads(line) if is_whole else None
        if isinstance(note, dict):
            raise RankLost(f"rank {peer} has given up, because {note[_LAST_WORDS]}")
        return note

    def _read_any(self, peers: Sequence[int]) -> None:
        if len(peers) > 1:
            with selectors.PollSelector() as selector:
                for peer in peers:
                    selector.register(self._sockets[peer], selectors.EVENT_READ, peer)
                peers = [key.data for key, _ in selector.select()]
        for peer in peers:
            data = b""
            with contextlib.suppress(OSError):
                data = self._sockets[peer].recv(4096)
            if not data or len(self._unread[peer]) > _LONGEST_NOTE:
                raise RankLost(f"rank {peer} has died, or can no longer be reached")
            self._unread[peer] += data

    def cut(self, cause: str) -> None:
        """Make every rank that waits for this one raise, now or later."""
        self._send(list(self._sockets), {_LAST_WORDS: cause})
        for connection in self._sockets.values():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _close(self) -> None:
        for connection in self._sockets.values():
            connection.close()


def _greeting(secret: str, rank: int) -> bytes:
    return hmac.digest(secret.encode(), str(rank).encode(), "sha256")

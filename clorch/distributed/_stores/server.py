"""Serves a table over TCP, from one thread. Whatever connects and is no store, such as a health check, is dropped."""

from __future__ import annotations

import contextlib
import os
import secrets
import selectors
import socket
import threading
import time
import weakref

from clorch.distributed import _network
from clorch.distributed._errors import DistNetworkError, DistStoreError
from clorch.distributed._stores import messages
from clorch.distributed._stores.table import Absent, Table

GREETING = messages.packed([b"clorch store 1"])
# The first part of a reply.
WELCOME, ANSWER, ABSENT, BAD_VALUE, REFUSED = b"welcome", b"answer", b"absent", b"bad value", b"refused"
# A client that has waited long enough sends this. If its answer is not on the way already, it then gets `ABSENT`.
GIVE_UP = b"give up"

MOST_CONNECTIONS = 16_384
MOST_BYTES_IN_TRANSIT = 1 << 30
SECONDS_TO_GREET = 10.0


class _Peer:
    def __init__(self, connection: socket.socket) -> None:
        self.connection, self.received, self.unsent = connection, bytearray(), bytearray()
        # The key that it waits for, and the request to try again then.
        self.waiting: tuple[bytes, list[bytes]] | None = None
        self.in_transit = 0


class Server:
    def __init__(self, listener: socket.socket) -> None:
        self.host, self.port = listener.getsockname()[:2]
        self._table, self._name = Table(), secrets.token_bytes(8)
        self._peers: set[_Peer] = set()
        # Those that have not greeted yet and by when they must, oldest first.
        self._strangers: dict[_Peer, float] = {}
        self._waiting: dict[bytes, dict[_Peer, None]] = {}
        self._in_transit, self._is_open, self._lock = 0, True, threading.Lock()
        self._selector, self._alarm = selectors.DefaultSelector(), socket.socketpair()
        self._selector.register(self._alarm[0], selectors.EVENT_READ)
        self._adopt(listener)
        self._thread = threading.Thread(target=self._serve, name="clorch.distributed store", daemon=True)
        self._thread.start()
        _running.add(self)

    def _adopt(self, listener: socket.socket) -> None:
        self._listener = listener
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)

    def listen_on(self, host: str) -> None:
        """Take new connections at another address, on the same port."""
        with self._lock:
            if host != self.host:
                self._selector.unregister(self._listener)
                self._listener.close()
                self._adopt(listener_at(host, self.port))
                self.host = host

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._alarm[1].close()
            if threading.current_thread() is not self._thread:  # The garbage collector may call this in any thread.
                self._thread.join(1)

    def _release(self) -> None:
        self._is_open = False
        for each in (self._listener, *self._alarm, *(peer.connection for peer in self._peers)):
            each.close()
        self._selector.close()

    def _serve(self) -> None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._release)
            while self._is_open:
                ready = self._selector.select(SECONDS_TO_GREET / 10 if self._strangers else None)
                with self._lock:
                    for key, events in ready:
                        if key.fileobj is self._listener:
                            self._accept()
                        elif key.data in self._peers:
                            self._attend(key.data, events)
                    while self._strangers and next(iter(self._strangers.values())) < time.monotonic():
                        self._drop(next(iter(self._strangers)))

    def _accept(self) -> None:
        try:
            peer = _Peer(self._listener.accept()[0])
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # The process may open no more files.
            if self._strangers:
                self._drop(next(iter(self._strangers)))
            else:
                time.sleep(0.01)
            return
        peer.connection.setblocking(False)
        self._selector.register(peer.connection, selectors.EVENT_READ, peer)
        self._peers.add(peer)
        self._strangers[peer] = time.monotonic() + SECONDS_TO_GREET
        if len(self._peers) > MOST_CONNECTIONS and len(self._strangers) > 1:
            self._drop(next(iter(self._strangers)))

    def _attend(self, peer: _Peer, events: int) -> None:
        try:
            if events & selectors.EVENT_READ:
                self._read(peer)
        except BlockingIOError:
            pass
        except (OSError, EOFError, LookupError, ValueError):
            self._drop(peer)
        self._flush(peer)

    def _read(self, peer: _Peer) -> None:
        if not (data := peer.connection.recv(len(GREETING) if peer in self._strangers else 1 << 18)):
            raise EOFError
        peer.received += data
        if peer in self._strangers:
            if not GREETING.startswith(peer.received):
                raise ValueError("this is no store")
            if peer.received == GREETING:
                self._welcome(peer)
            return
        while peer in self._peers and (request := messages.take(peer.received)):
            if request == [GIVE_UP]:
                if peer.waiting:
                    self._send(peer, [ABSENT, self._stop_waiting(peer)[0]])
            elif peer.waiting:
                raise ValueError("a store asks one thing at a time")
            else:
                for key in self._answer(peer, request):
                    self._wake(key)

    def _welcome(self, peer: _Peer) -> None:
        del self._strangers[peer], peer.received[:]
        if len(self._peers) - len(self._strangers) > MOST_CONNECTIONS:
            self._send(peer, [REFUSED, b"the store has its limit of %d connections" % MOST_CONNECTIONS])
            return self._drop(peer)
        peer.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._send(peer, [WELCOME, self._name, _network.plain(peer.connection.getsockname()[0]).encode()])

    def _answer(self, peer: _Peer, request: list[bytes]) -> list[bytes]:
        """Returns the keys that have changed."""
        try:
            self._send(peer, [ANSWER, *self._table.answer(request)])
        except Absent as absent:
            peer.waiting = absent.key, request
            self._waiting.setdefault(absent.key, {})[peer] = None
        except (DistStoreError, ValueError) as error:
            self._send(peer, [BAD_VALUE if isinstance(error, ValueError) else REFUSED, str(error).encode()])
        return self._table.changed

    def _wake(self, key: bytes) -> None:
        for peer in list(self._waiting.get(key, ())):
            self._answer(peer, self._stop_waiting(peer)[1])

    def _stop_waiting(self, peer: _Peer) -> tuple[bytes, list[bytes]]:
        assert peer.waiting
        (key, request), peer.waiting = peer.waiting, None
        del self._waiting[key][peer]
        if not self._waiting[key]:
            del self._waiting[key]
        return key, request

    def _send(self, peer: _Peer, reply: list[bytes]) -> None:
        peer.unsent += messages.packed(reply)
        self._flush(peer)

    def _flush(self, peer: _Peer) -> None:
        if peer not in self._peers:
            return
        try:
            if peer.unsent:
                del peer.unsent[: peer.connection.send(peer.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            return self._drop(peer)
        held = len(peer.received) + len(peer.unsent) + (sum(map(len, peer.waiting[1])) if peer.waiting else 0)
        self._in_transit, peer.in_transit = self._in_transit + held - peer.in_transit, held
        if self._in_transit > MOST_BYTES_IN_TRANSIT:
            return self._drop(peer)
        self._selector.modify(peer.connection, selectors.EVENT_READ | selectors.EVENT_WRITE * bool(peer.unsent), peer)

    def _drop(self, peer: _Peer) -> None:
        if peer in self._peers:
            self._peers.remove(peer)
            self._strangers.pop(peer, None)
            self._in_transit -= peer.in_transit
            if peer.waiting:
                self._stop_waiting(peer)
            self._selector.unregister(peer.connection)
            peer.connection.close()


def listener_at(host: str, port: int) -> socket.socket:
    try:
        return _network.listener(host, port)
    except OSError as error:
        raise DistNetworkError(f"A store cannot listen on port {port}: {os.strerror(error.errno or 0)}") from None


class Lease:
    """Keeps a server running for as long as any store holds it."""

    def __init__(self, listener: socket.socket) -> None:
        self.server = Server(listener)
        weakref.finalize(self, self.server.close).atexit = False  # Other exit handlers may still need it.


_running: weakref.WeakSet[Server] = weakref.WeakSet()
# By port, the servers that several stores of this process may share.
shared: weakref.WeakValueDictionary[int, Lease] = weakref.WeakValueDictionary()


def _forget_servers() -> None:
    """A forked child would keep the port taken, and hide the end of its parent from the clients."""
    shared.clear()
    for server in list(_running):
        server._release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_servers)

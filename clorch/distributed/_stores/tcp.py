"""A store that one process serves and the others connect to."""

from __future__ import annotations

import contextlib
import math
import os
import socket
import threading
import time
import weakref
from datetime import timedelta
from typing import Self

from clorch.distributed import _network
from clorch.distributed._errors import DistNetworkError, DistStoreError
from clorch.distributed._stores import messages, server
from clorch.distributed._stores.interface import DEFAULT_TIMEOUT, checked_timeout
from clorch.distributed._stores.table import Absent, TableStore, seconds_in

# The launcher tells its ranks on which port it serves a store for them.
AGENT_PORT = "CLORCH_AGENT_PORT"

_SECONDS_BETWEEN_TRIES = 0.05
_SECONDS_FOR_A_TRY = 5
# How long a server may stay silent after a request's timeout has passed.
_SECONDS_FOR_A_REPLY = 10
_USERS = "init/"


class Connection:
    """One conversation with a server. `address` is this end's, and `reached_at` what the server calls the other."""

    def __init__(self, host: str, port: int, seconds: float) -> None:
        self._socket = socket.create_connection((host, port), seconds)
        self.close = weakref.finalize(self, self._socket.close)
        self.close.atexit = False
        self.owner, self.lock, self._received = os.getpid(), threading.Lock(), bytearray()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._socket.sendall(server.GREETING)
        self.target, self.address = self._socket.getpeername()[0], self._socket.getsockname()[0]
        match self._reply(seconds):
            case [server.WELCOME, name, reached_at]:
                self.server_name, self.reached_at = name, reached_at.decode(errors="replace")
            case [server.REFUSED, cause]:
                raise ConnectionError(cause.decode(errors="replace"))
            case _:
                raise ConnectionError("what listens there is no clorch store")

    def _reply(self, seconds: float) -> list[bytes]:
        self._socket.settimeout(None if seconds > threading.TIMEOUT_MAX else seconds)
        try:
            while not (reply := messages.take(self._received)):
                if not (data := self._socket.recv(1 << 18)):
                    raise ConnectionError("it closed the connection")
                self._received += data
        except ValueError:
            raise ConnectionError("what listens there is no clorch store") from None
        return reply

    def exchange(self, request: bytes, seconds: float, patience: float) -> list[bytes]:
        self._socket.settimeout(patience)
        self._socket.sendall(request)
        if seconds > 0:
            with contextlib.suppress(TimeoutError):
                return self._reply(seconds)
        self._socket.settimeout(patience)
        self._socket.sendall(messages.packed([server.GIVE_UP]))
        return self._reply(_SECONDS_FOR_A_REPLY if seconds > 0 else patience)


def _routes_to(host: str) -> list[str]:
    """A server on this machine may listen on loopback alone."""
    return [host] if _network.is_loopback(host) or not _network.is_this_machine(host) else [_network.LOOPBACK, host]


def _connect(host: str, port: int, seconds: float) -> Connection:
    """The server may not be listening yet, and its name may not resolve yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            *first, last = _routes_to(host)
            patience = min(max(deadline - time.monotonic(), 1), _SECONDS_FOR_A_TRY)
            for route in first:
                with contextlib.suppress(OSError):
                    return Connection(route, port, patience)
            return Connection(last, port, patience)
        except (OSError, UnicodeError) as error:
            if time.monotonic() >= deadline:
                place = _network.with_port(host, port)
                raise DistNetworkError(f"No store answered at {place} within {seconds:g} s: {error}") from error
        time.sleep(_SECONDS_BETWEEN_TRIES)


def _lease(host: str, port: int, is_shared: bool) -> server.Lease:
    lease = (server.shared.get(port) if is_shared else None) or server.Lease(server.listener_at(host, port))
    if is_shared:
        server.shared[lease.server.port] = lease
    return lease


class TCPStore(TableStore):
    """The master serves the keys, for as long as its store exists.

    It listens on loopback if `host_name` is loopback or all `world_size` users were started together, and otherwise
    on all interfaces. `use_libuv` is a speed hint.
    """

    _lease: server.Lease | None = None

    def __init__(
        self,
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        timeout: timedelta = DEFAULT_TIMEOUT,
        wait_for_workers: bool = True,
        multi_tenant: bool = False,
        master_listen_fd: int | None = None,
        use_libuv: bool = True,
    ) -> None:
        if not isinstance(host_name, str) or not isinstance(port, int) or not 0 <= port < 1 << 16:
            raise TypeError(f"A TCPStore needs a host's name and a port below 65536, not {host_name!r} and {port!r}")
        if world_size == 0:
            raise ValueError("A TCPStore's world size cannot be 0")
        self.libuvBackend, users = use_libuv, max(world_size or 0, 0)
        if is_master and master_listen_fd is not None:
            listener = socket.socket(fileno=master_listen_fd)
            listener.listen(socket.SOMAXCONN)
            self._lease = server.Lease(listener)
        is_private = is_master and _network.are_all_here(host_name, users)
        listen_on = _network.loopback_for(host_name) if is_private else _network.EVERYWHERE
        self._open(host_name, port, checked_timeout(timeout), listen_on if is_master else None, multi_tenant)
        if users and wait_for_workers:
            self.add(_USERS, 1)
            if is_master:
                self._wait_for(users)

    @classmethod
    def _at(cls, host: str, port: int, seconds: float, listen_on: str | None, is_shared: bool = False) -> Self:
        """For callers that decide where to listen, or with None not to."""
        store = cls.__new__(cls)
        store.libuvBackend = False
        store._open(host, port, timedelta(seconds=max(seconds, 0.001)), listen_on, is_shared)
        return store

    def _open(self, host: str, port: int, timeout: timedelta, listen_on: str | None, is_shared: bool) -> None:
        if self._lease is None and listen_on and os.environ.get(AGENT_PORT) != str(port):
            self._lease = _lease(listen_on, port, is_shared)
        self.host, self.port, self._timeout = host, self._lease.server.port if self._lease else port, timeout
        if self._lease:
            bound = self._lease.server.host
            host = _network.LOOPBACK if bound in (_network.EVERYWHERE, "0.0.0.0") else bound
        self._connection = _connect(host, self.port, seconds_in(timeout))

    def _wait_for(self, users: int) -> None:
        deadline = time.monotonic() + seconds_in(self._timeout)
        while (joined := self.add(_USERS, 0)) < users:
            if time.monotonic() > deadline:
                self._lease = None
                raise DistStoreError(f"Timed out after {self._timeout} waiting for clients: {joined}/{users} joined")
            time.sleep(_SECONDS_BETWEEN_TRIES / 5)

    def _reconnect(self) -> None:
        connection = Connection(self._connection.target, self.port, _SECONDS_FOR_A_REPLY)
        if connection.server_name != self._connection.server_name:
            raise ConnectionError("another store has taken its place")
        self._connection = connection

    def _lost(self, error: OSError) -> DistNetworkError:
        return DistNetworkError(f"The store at {_network.with_port(self.host, self.port)} was lost: {error}")

    def _request(self, request: list[bytes], seconds: float) -> list[bytes]:
        message = messages.packed(request)
        timeout = seconds_in(self._timeout)
        patience = _SECONDS_FOR_A_REPLY + (3600 if timeout == math.inf else min(timeout, 3600))
        try:
            if self._connection.owner != os.getpid() or not self._connection.close.alive:
                self._reconnect()
            connection = self._connection
            with connection.lock:
                try:
                    status, *parts = connection.exchange(message, seconds, patience)
                except BaseException:  # After Ctrl-C too, the next request must not get this one's reply.
                    connection.close()
                    raise
        except OSError as error:
            raise self._lost(error) from None
        if status == server.ABSENT:
            raise Absent(b"".join(parts))
        if status != server.ANSWER:
            raise (ValueError if status == server.BAD_VALUE else DistStoreError)(b"".join(parts).decode())
        return parts

    def clone(self) -> Self:
        twin = super().clone()
        try:
            twin._reconnect()
        except OSError as error:
            raise self._lost(error) from None
        return twin

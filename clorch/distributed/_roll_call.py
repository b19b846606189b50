"""Ranks report to rank 0 before anything else listens, which shows whether they are all on one machine."""

from __future__ import annotations

import contextlib
import json
import math
import os
import secrets
import selectors
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from clorch.distributed import _network
from clorch.distributed._errors import DistError, DistNetworkError, DistStoreError
from clorch.distributed._network import EVERYWHERE, LOOPBACK

# If nothing says where the ranks are, rank 0 waits this long for them on loopback before it lets other machines in.
_SECONDS_ON_LOOPBACK = 20
_SECONDS_BETWEEN_TRIES = 0.05
_SECONDS_FOR_A_TRY = 5
_LONGEST_LINE = 4096

# How many processes `spawn` started along with this one.
spawned_together: int | None = None


class Report(NamedTuple):
    """What a rank says of itself. `job` names the one that it has joined already."""

    rank: int
    size: int
    job: str | None
    has_gpus: bool


class Orders(NamedTuple):
    """What a rank is told. Other ranks can reach it at `address`."""

    job: str
    has_gpus: bool
    coordinator_host: str
    coordinator_port: int
    address: str


def attend(host: str, port: int, own: Report, seconds: float, coordinate: Callable[[str], int]) -> Orders:
    """Wait for all ranks. For a new job, rank 0 calls `coordinate` with a host to listen on, and gets the port."""
    loopback = host if _network.is_loopback(host) and host != "localhost" else LOOPBACK
    private_seconds = _seconds_on_loopback(host, own.size, seconds)
    if own.rank:
        return _report(loopback if private_seconds == math.inf else host, port, own, seconds)
    with contextlib.closing(_Roll(own, port)) as roll:
        deadline = time.monotonic() + seconds
        for listen_on, until in ((loopback, time.monotonic() + private_seconds), (EVERYWHERE, deadline)):
            if roll.missing() and time.monotonic() < min(until, deadline):
                roll.call(listen_on, min(until, deadline))
        if missing := roll.missing():
            cause = f"not all of the {own.size} ranks joined at {_network.with_port(host, port)} within {seconds:g} s"
            raise roll.refusal(f"{cause}. Missing: {str(missing[:32])[1:-1]}{', ...' * (len(missing) > 32)}")
        return roll.orders(loopback, coordinate)


def _seconds_on_loopback(host: str, size: int, seconds: float) -> float:
    interface, launched = _network.gloo_interface(), os.environ.get("LOCAL_WORLD_SIZE")
    if _network.is_loopback(host) or interface == _network.LOOPBACK_INTERFACE:
        return math.inf
    if launched == str(size) or spawned_together == size:
        return math.inf
    return 0 if interface or launched else min(_SECONDS_ON_LOOPBACK, seconds / 2)


def _send(connection: socket.socket, message: Any) -> None:
    connection.sendall(json.dumps(message).encode() + b"\n")


class _Roll:
    """Rank 0's side. Whatever connects and is no rank, such as a health check, is ignored."""

    def __init__(self, own: Report, port: int) -> None:
        self.own, self.port = own, port
        self.selector = selectors.DefaultSelector()
        self.received: dict[socket.socket, bytes] = {}
        self.present: dict[socket.socket, Report] = {}

    def close(self) -> None:
        for connection in list(self.received):
            self._drop(connection)
        self.selector.close()

    def missing(self) -> list[int]:
        return sorted(set(range(1, self.own.size)) - {report.rank for report in self.present.values()})

    def call(self, host: str, until: float) -> None:
        try:
            server = _network.listener(host, self.port)
        except OSError as error:
            raise DistNetworkError(
                f"Rank 0 cannot listen on port {self.port}: {os.strerror(error.errno or 0)}. Choose another MASTER_PORT"
            ) from None
        with server:
            server.setblocking(False)
            self.selector.register(server, selectors.EVENT_READ, self._accept)
            while len(self.present) < self.own.size - 1 and time.monotonic() < until:
                for key, _ in self.selector.select(min(until - time.monotonic(), 3600)):
                    key.data(key.fileobj)
            self.selector.unregister(server)

    def _accept(self, server: socket.socket) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            connection = server.accept()[0]
            connection.settimeout(_SECONDS_FOR_A_TRY)
            self.received[connection] = b""
            self.selector.register(connection, selectors.EVENT_READ, self._read)

    def _read(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError, TypeError, ValueError):
            data = connection.recv(_LONGEST_LINE)
            line = self.received[connection] = self.received[connection] + data
            is_open = data and len(line) < _LONGEST_LINE
            if is_open and (not line.endswith(b"\n") or self._admit(connection, Report(**json.loads(line)))):
                return
        self._drop(connection)

    def _admit(self, connection: socket.socket, report: Report) -> bool:
        if report.size != self.own.size:
            _send(connection, f"it has the world size {report.size}, but rank 0 has {self.own.size}")
        elif report.rank not in self.missing():
            _send(connection, "another process has joined with that rank")
        else:
            self.present[connection] = report
        return connection in self.present

    def _drop(self, connection: socket.socket) -> None:
        self.selector.unregister(connection)
        self.present.pop(connection, None)
        del self.received[connection]
        connection.close()

    def _tell(self, message: Any) -> None:
        for connection in self.present:
            with contextlib.suppress(OSError):  # Connecting to the coordinator will show that a rank has gone.
                _send(connection, message)

    def refusal(self, cause: str) -> DistError:
        self._tell(cause)
        return DistStoreError(f"Rank 0 could not join: {cause}")

    def orders(self, loopback: str, coordinate: Callable[[str], int]) -> Orders:
        reports = [self.own, *self.present.values()]
        if len({report.job for report in reports}) > 1:
            raise self.refusal("a process stays with the ranks of its first group, and these are other ones")
        reached_at = [_network.plain(connection.getsockname()[0]) for connection in self.present]
        address = next((each for each in reached_at if not _network.is_loopback(each)), loopback)
        port = 0 if self.own.job else coordinate(loopback if address == loopback else EVERYWHERE)
        job, has_gpus = self.own.job or secrets.token_hex(8), all(report.has_gpus for report in reports)
        orders = Orders(job, has_gpus, loopback, port, address)
        self._tell(orders._asdict())
        return orders


def _report(host: str, port: int, own: Report, seconds: float) -> Orders:
    """The side of the other ranks. Rank 0 may not be listening yet, and its name may not resolve yet."""
    deadline, place = time.monotonic() + seconds, _network.with_port(host, port)
    cause: object = "there was no time to try"
    while (left := deadline - time.monotonic()) > 0:
        try:
            target = LOOPBACK if not _network.is_loopback(host) and _network.is_this_machine(host) else host
            with socket.create_connection((target, port), min(left, _SECONDS_FOR_A_TRY)) as connection:
                return _ask(connection, own, left)
        except (OSError, TypeError, ValueError) as error:
            cause = error if isinstance(error, OSError) else "what listens there is not rank 0"
        time.sleep(_SECONDS_BETWEEN_TRIES)
    raise DistNetworkError(f"Rank {own.rank} could not reach rank 0 at {place} within {seconds:g} s: {cause}")


def _ask(connection: socket.socket, own: Report, seconds: float) -> Orders:
    address, host = connection.getsockname()[0], connection.getpeername()[0]
    connection.settimeout(seconds)
    _send(connection, own._asdict())
    try:
        with connection.makefile("rb") as lines:
            answer = json.loads(lines.readline(_LONGEST_LINE))
    except TimeoutError:
        answer = f"not all of the {own.size} ranks joined before the timeout"
    if isinstance(answer, str):
        raise DistStoreError(f"Rank {own.rank} could not join: {answer}")
    orders = Orders(**answer)._replace(coordinator_host=host)
    return orders if _network.is_loopback(address) else orders._replace(address=address)

"""Ranks report to rank 0 through a store before anything else listens, which shows whether they are on one machine.

Rank 0 announces a call under a random name, and all else is kept under that name. So a store can serve any number
of calls, and what a killed job left in it does no harm.
"""

from __future__ import annotations

import json
import math
import os
import secrets
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

from clorch.distributed import _addresses, _network
from clorch.distributed._addresses import Whereabouts
from clorch.distributed._errors import DistError, DistNetworkError, DistStoreError
from clorch.distributed._network import EVERYWHERE
from clorch.distributed._stores import HashStore, PrefixStore, Store, TCPStore
from clorch.distributed._stores.polling import comes, peek
from clorch.distributed._stores.tcp import AGENT_PORT

# If nothing says where the ranks are, rank 0 waits this long for them on loopback before it lets other machines in.
_SECONDS_ON_LOOPBACK = 20
_SECONDS_BETWEEN_LOOKS = 0.5
_CALL = "roll call"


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


Coordinate = Callable[[str], int]


class Venue:
    """A store that every rank has. After the roll call, `store` is a part of it that no earlier group has used."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name

    def attend(self, own: Report, seconds: float, coordinate: Coordinate) -> Orders:
        """Wait for all ranks. For a new job, rank 0 calls `coordinate` with a host to listen on, and gets the port."""
        deadline = time.monotonic() + seconds
        if own.rank:
            return self._report(own, deadline)
        roll = _Roll(self.store, own)
        roll.call(deadline)
        return self._conclude(roll, seconds, coordinate)

    def _conclude(self, roll: _Roll, seconds: float, coordinate: Coordinate) -> Orders:
        self.store.delete_key(_CALL)
        if missing := sorted(set(range(roll.own.size)) - set(roll.present)):
            cause = f"not all of the {roll.own.size} ranks joined at {self.name} within {seconds:g} s"
            raise roll.refusal(f"{cause}. Missing: {str(missing[:32])[1:-1]}{', ...' * (len(missing) > 32)}")
        orders = roll.orders(coordinate)
        self.store = PrefixStore("default_pg", roll.store)
        return orders

    def _report(self, own: Report, deadline: float) -> Orders:
        """The side of the other ranks."""
        call, cause = None, f"rank 0 did not come to {self.name} before the timeout"
        while time.monotonic() < deadline:
            if (announced := peek(self.store, _CALL)) and announced != call:
                call, cause = announced, f"not all of the {own.size} ranks joined before the timeout"
                store = PrefixStore(call, self.store)
                ticket = store.add("tickets", 1)
                store.set(f"report/{ticket}", json.dumps([own, _whereabouts(store)]))
            if call is None:
                _comes(self.store, _CALL, deadline)
            elif _comes(store, f"orders/{ticket}", deadline):
                answer = json.loads(store.get(f"orders/{ticket}"))
                if isinstance(answer, str):
                    raise DistStoreError(f"Rank {own.rank} could not join: {answer}")
                self.store = PrefixStore("default_pg", store)
                return Orders(*answer)
        raise DistStoreError(f"Rank {own.rank} could not join: {cause}")


class Port(Venue):
    """The store at an address. Rank 0 serves it, unless the launcher does."""

    def __init__(self, host: str, port: int) -> None:
        super().__init__(HashStore(), _network.with_port(host, port))  # A rank that is alone opens no port.
        self.host, self.port = host, port

    def attend(self, own: Report, seconds: float, coordinate: Coordinate) -> Orders:
        private_seconds = _seconds_on_loopback(self.host, own.size, seconds)
        host = _network.loopback_for(self.host) if private_seconds == math.inf else self.host
        if own.rank:
            return self._visit(host, own, seconds)
        return self._serve(host, own, seconds, private_seconds, coordinate)

    def _visit(self, host: str, own: Report, seconds: float) -> Orders:
        deadline = time.monotonic() + seconds
        while True:
            try:
                self.store = TCPStore._at(host, self.port, deadline - time.monotonic(), None)
                self.store.set_timeout(timedelta(seconds=seconds))
                return self._report(own, deadline)
            except DistNetworkError as error:  # That may have been the store of a group that rank 0 was destroying.
                if time.monotonic() >= deadline:
                    cause = f"at {self.name} within {seconds:g} s: {error.__cause__ or error}"
                    raise DistNetworkError(f"Rank {own.rank} could not reach rank 0 {cause}") from None

    def _serve(self, host: str, own: Report, seconds: float, private_seconds: float, coordinate: Coordinate) -> Orders:
        deadline, loopback = time.monotonic() + seconds, _network.loopback_for(host)
        try:
            self.store = store = TCPStore._at(host, self.port, seconds, loopback, is_shared=True)
        except DistNetworkError as error:
            raise DistNetworkError(f"Rank 0 could not join. {error}. {_remedy_for_a_taken_port()}") from None
        server = store._lease and store._lease.server
        first_host = server.host if server else loopback
        try:
            roll = _Roll(store, own)
            roll.call(min(deadline, time.monotonic() + private_seconds))
            if server and not roll.is_complete() and private_seconds < math.inf:
                server.listen_on(EVERYWHERE)
            roll.call(deadline)
            if server and roll.is_together():
                server.listen_on(first_host)
            return self._conclude(roll, seconds, coordinate)
        except BaseException:
            store._lease = None  # The traceback would keep the port taken.
            raise


def _seconds_on_loopback(host: str, size: int, seconds: float) -> float:
    if _network.are_all_here(host, size):
        return math.inf
    return (
        0 if _network.gloo_interface() or os.environ.get("LOCAL_WORLD_SIZE") else min(_SECONDS_ON_LOOPBACK, seconds / 2)
    )


def _remedy_for_a_taken_port() -> str:
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True" and AGENT_PORT not in os.environ:
        return "PyTorch's own torchrun keeps it. Use clorch.distributed.run, or TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"
    return "Choose another MASTER_PORT"


def _whereabouts(store: Store) -> Whereabouts:
    return _addresses.locate(store, os.environ.get(_addresses.LOCAL_ADDRESS))


def _comes(store: Store, key: str, deadline: float) -> bool:
    return comes(store, key, min(deadline - time.monotonic(), _SECONDS_BETWEEN_LOOKS))


class _Entry(NamedTuple):
    ticket: int
    report: Report
    place: Whereabouts


class _Roll:
    """Rank 0's side. Each rank draws a ticket, under which it leaves its report and finds its orders."""

    def __init__(self, store: Store, own: Report) -> None:
        self.own, self.name, self.whole_store = own, secrets.token_hex(8), store
        self.store, self.ticket = PrefixStore(self.name, store), 1
        self.present = {0: _Entry(0, own, _whereabouts(store))}
        store.set(_CALL, self.name)

    def is_complete(self) -> bool:
        return len(self.present) == self.own.size

    def is_together(self) -> bool:
        return _addresses.are_together([entry.place for entry in self.present.values()])

    def call(self, until: float) -> None:
        while not self.is_complete() and time.monotonic() < until:
            if _comes(self.store, f"report/{self.ticket}", until):
                report, place = json.loads(self.store.get(f"report/{self.ticket}"))
                self._admit(_Entry(self.ticket, Report(*report), Whereabouts(*place)))
                self.ticket += 1
            elif peek(self.whole_store, _CALL) != self.name:
                raise DistStoreError("Rank 0 could not join: another process has joined with that rank")

    def _admit(self, entry: _Entry) -> None:
        rank, size = entry.report[:2]
        if size != self.own.size:
            return self._tell({entry.ticket: f"it has the world size {size}, but rank 0 has {self.own.size}"})
        if rank in self.present:  # The later one stays, as it may have been started because the first was killed.
            self._tell({self.present[rank].ticket: "another process has joined with that rank"})
        self.present[rank] = entry

    def _tell(self, answers: dict[int, Any]) -> None:
        self.store.multi_set([f"orders/{ticket}" for ticket in answers], list(map(json.dumps, answers.values())))

    def refusal(self, cause: str) -> DistError:
        self._tell({entry.ticket: cause for entry in self.present.values()})
        if len(self.present) > 1:  # The store may close with this process, before the others have read why.
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        return DistStoreError(f"Rank 0 could not join: {cause}")

    def orders(self, coordinate: Coordinate) -> Orders:
        tickets, reports, places = zip(*(self.present[rank] for rank in range(self.own.size)), strict=True)
        if len({report.job for report in reports}) > 1:
            raise self.refusal("a process stays with the ranks of its first group, and these are other ones")
        try:
            addresses = _addresses.addresses_of(places)
        except DistNetworkError as error:
            raise self.refusal(str(error)) from None
        port = 0 if self.own.job else coordinate(addresses[0] if self.is_together() else EVERYWHERE)
        job, has_gpus = self.own.job or self.name, all(report.has_gpus for report in reports)
        orders = [Orders(job, has_gpus, addresses[0], port, address) for address in addresses]
        self._tell(dict(zip(tickets, orders, strict=True)))
        return orders[0]

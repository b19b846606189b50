"""The launchers of a job agree, through a store, on who takes part in each round and on how it ended.

A round has four keys. Machines append to `arrivals` and `finished`. `members` and `verdict` are written once, by
whoever first sees what they should be. So no launcher leads, and any but the store's may be lost at any moment.
"""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import socket
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from clorch.distributed import _addresses, _network
from clorch.distributed._errors import DistError, DistNetworkError
from clorch.distributed._stores import PrefixStore, Store
from clorch.distributed._stores.polling import comes, peek
from clorch.distributed.elastic.rendezvous.api import RendezvousClosedError, RendezvousTimeoutError
from clorch.distributed.launcher import _seating, _venue
from clorch.distributed.launcher._config import LaunchConfig, Terms
from clorch.distributed.launcher._heartbeats import Heartbeats
from clorch.distributed.launcher._output import say
from clorch.distributed.launcher._seating import Machine

_LONGEST_CAUSE = 8000


class Round(NamedTuple):
    """One start of all ranks. `group_rank` is this machine's among `members`."""

    members: list[Machine]
    group_rank: int
    restarts: int
    master_addr: str
    master_port: int


class Verdict(NamedTuple):
    """How a round ended. `restarts` counts the failures so far."""

    kind: Literal["done", "failed", "grown"]
    cause: str
    author: str
    restarts: int
    is_final: bool


class Rendezvous:
    def __init__(self, config: LaunchConfig, terms: Terms, store: Store, free_port: int) -> None:
        self._config, self._terms, self._is_static = config, terms, config.rdzv_backend == "static"
        self._store, self._listens_on = PrefixStore(f"launchers/{config.run_id}", store), _venue.listens_on(store)
        self._port = getattr(store, "port", 0)
        flags = (
            f"--nnodes={config.min_nodes}:{config.max_nodes} --rdzv-backend={config.rdzv_backend} "
            f"--rdzv-conf=keep_alive_interval={terms.keep_alive_interval:g}"
        )
        self.own = Machine(
            name=secrets.token_hex(8),
            label=f"the launcher on {config.local_addr or socket.gethostname()} (process {os.getpid()})",
            processes=config.nproc_per_node,
            role=config.role,
            node_rank=terms.node_rank,
            max_restarts=config.max_restarts,
            shared_flags=flags,
            lends_store=bool(self._listens_on) and os.environ.get("TORCH_DISABLE_SHARE_RDZV_TCP_STORE") != "1",
            free_port=free_port,
            place=_addresses.locate(store, config.local_addr),
        )
        self._heartbeats = Heartbeats(self._store, self.own.name, terms)
        self._number = self._restarts = 0
        self._members: list[Machine] = []
        self._has_arrived = False

    @property
    def _round(self) -> Store:
        return PrefixStore(f"round {self._number}", self._store)

    def _listed(self, key: str) -> list[Machine]:
        return _seating.from_lines(peek(self._round, key))

    def _verdict(self) -> Verdict | None:
        text = peek(self._round, "verdict")
        return Verdict(*json.loads(text)) if text else None

    def _living(self, machines: Sequence[Machine], *, is_urgent: bool = False) -> list[Machine]:
        lost = self._heartbeats.lost(list(dict.fromkeys(machine.name for machine in machines)), is_urgent=is_urgent)
        return [machine for machine in machines if machine.name not in lost]

    def next_round(self) -> Round | None:
        """Wait for a round that this machine takes part in. None if the job succeeded while this one was spare."""
        while True:
            while verdict := self._verdict():
                if verdict.is_final:
                    self._require_success(verdict)
                    return None
                self._members, self._restarts = self._listed("members"), verdict.restarts
                self._number += 1
            self._round.append("arrivals", _seating.as_lines([self.own]))
            self._has_arrived = True
            self._members = self._gather(previous=self._members)
            if self.own in self._members:
                return Round(self._members, self._members.index(self.own), self._restarts, *self._master())
            if self._members:
                self._stand_by()

    def _require_success(self, verdict: Verdict) -> None:
        if not self._has_arrived:
            how = f"{verdict.cause or 'it succeeded'}. A new job needs another --rdzv-id"
            raise RendezvousClosedError(f"The job {self._config.run_id!r} has ended already: {how}")
        if verdict.kind != "done":
            raise RendezvousClosedError(f"The job has failed: {verdict.cause}")

    def _master(self) -> tuple[str, int]:
        first = self._members[0]
        if first.lends_store:
            is_chosen = first.place.chosen_address and not self._is_static
            return first.place.chosen_address if is_chosen else self._terms.host, self._port
        return _addresses.addresses_of([member.place for member in self._members])[0], first.free_port

    def _gather(self, previous: Sequence[Machine]) -> list[Machine]:
        """The round's members, or none if it was called off."""
        config, started = self._config, time.monotonic()
        enough_since, has_said_why, present = started, False, [self.own]
        while not (members := self._listed("members")) and not self._verdict():
            now, arrivals = time.monotonic(), self._listed("arrivals")
            living = set(self._living([*previous, *arrivals], is_urgent=True))
            present = [machine for machine in arrivals if machine in living]
            self._check_against(present[: present.index(self.own)])
            chosen = _seating.seated(present, previous, config.max_nodes, self._is_static) or []
            is_late = now - started > self._terms.join_timeout
            if len(chosen) < config.min_nodes:
                enough_since = now
                if is_late:
                    raise RendezvousTimeoutError(f"After {self._terms.join_timeout:g} s, {self._shortage(present)}")
            elif is_late or (
                living <= set(present)  # The others of the last round may still be stopping their ranks.
                and (len(chosen) == config.max_nodes or now - enough_since >= self._terms.last_call_timeout)
            ):
                self._round.compare_set("members", "", _seating.as_lines(chosen))
            if now - started > _venue.SECONDS_BEFORE_SAYING_WHY and not has_said_why:
                say(f"waiting: {self._shortage(present)}")
                has_said_why = True
            comes(self._round, "members", 0.05 + len(arrivals) / 200)
        return members

    def _check_against(self, earlier: Sequence[Machine]) -> None:
        _seating.check_against(earlier, self.own, self._heartbeats.seen_alive, self._is_static)

    def _shortage(self, present: Sequence[Machine]) -> str:
        config = self._config
        wanted = " to ".join(map(str, sorted({config.min_nodes, config.max_nodes})))
        text = f"{len(present)} of {wanted} machines have joined the job {config.run_id!r}"
        if self._listens_on and _network.is_loopback(self._listens_on):
            text += ". This launcher listens on loopback alone. For other machines, give an address that they reach"
        return text

    def _stand_by(self) -> None:
        """This machine came after the round began. If there is room, all start again with it."""
        is_alike = all(member.shared_flags == self.own.shared_flags for member in self._members)
        if is_alike and len(self._members) < self._config.max_nodes and not peek(self._round, "finished"):
            self._conclude("grown", f"{self.own.label} has joined")
        else:
            say("the job is running, so this machine waits as a spare")
        while not self.watch(1):
            self._check_against(self._living(self._members))

    def watch(self, seconds: float) -> Verdict | None:
        """Wait a moment for the round to end, and end it if a member is lost."""
        if not comes(self._round, "verdict", seconds):
            if lost := set(self._members) - set(self._living(self._members)):
                finished = peek(self._round, "finished").split()
                if labels := sorted(machine.label for machine in lost if machine.name not in finished):
                    return self._conclude("failed", f"{labels[0]} was lost")
                return self._done_if_all_have(finished)
            return None
        return self._verdict()

    def report_success(self) -> Verdict | None:
        self._round.append("finished", f"{self.own.name} ")
        return self._done_if_all_have(peek(self._round, "finished").split())

    def _done_if_all_have(self, finished: Sequence[str]) -> Verdict | None:
        return self._conclude("done", "") if len(finished) == len(self._members) else None

    def report_failure(self, cause: str) -> Verdict:
        """Returns another machine's verdict if that came first."""
        return self._conclude("failed", f"under {self.own.label}, {cause}")

    def _conclude(self, kind: Literal["done", "failed", "grown"], cause: str, *, is_final: bool = False) -> Verdict:
        restarts = self._restarts + (kind == "failed")
        is_final |= kind == "done" or restarts > min(each.max_restarts for each in (self.own, *self._members))
        if len(cause) > _LONGEST_CAUSE:
            cause = f"{cause[: _LONGEST_CAUSE // 2]}\n...\n{cause[-_LONGEST_CAUSE // 2 :]}"
        own = json.dumps(Verdict(kind, cause, self.own.name, restarts, is_final))
        return Verdict(*json.loads(self._round.compare_set("verdict", "", own)))

    def abandon(self, error: BaseException) -> None:
        """Tell the others why this launcher goes. If the store goes with it, so does the job."""
        cause = f"{self.own.label} has left: {str(error) or type(error).__name__}"
        with contextlib.suppress(DistError):
            if self._listens_on:
                while not self._conclude("failed", cause, is_final=True).is_final:
                    self._number += 1
            elif self.own in self._listed("members") and self.own.name not in peek(self._round, "finished"):
                self._conclude("failed", cause)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """The store's launcher waits until the others have read the last verdict."""
        self._heartbeats.stop()
        if isinstance(error, DistNetworkError):
            return
        if error:
            self.abandon(error)
        with contextlib.suppress(DistError):
            self._heartbeats.say_gone()
            deadline = time.monotonic() + self._terms.close_timeout
            while self._listens_on and time.monotonic() < deadline:
                if not self._living([*self._members, *self._listed("arrivals")], is_urgent=True):
                    break
                time.sleep(0.05)

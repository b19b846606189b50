"""Which of the machines that have come take part in a round, and in what order."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from clorch.distributed._addresses import Whereabouts
from clorch.distributed.elastic.rendezvous.api import RendezvousStateError


class Machine(NamedTuple):
    """What a launcher says of itself. `name` is unique, and `label` is for people."""

    name: str
    label: str
    processes: int
    role: str
    node_rank: int
    max_restarts: int
    # The flags that all machines must give alike.
    shared_flags: str
    # Whether it serves the store, and lets the ranks use it. If not, and it comes first, rank 0 serves at `free_port`.
    lends_store: bool
    free_port: int
    place: Whereabouts


def as_lines(machines: Sequence[Machine]) -> str:
    return "".join(json.dumps(machine) + "\n" for machine in machines)


def from_lines(text: str) -> list[Machine]:
    rows: list[Any] = [json.loads(line) for line in text.splitlines()]
    return [Machine._make([*row[:-1], Whereabouts(*row[-1])]) for row in rows]


def check_against(earlier: Sequence[Machine], own: Machine, seen_alive: Collection[str], is_static: bool) -> None:
    """Of two that clash, the later one leaves. It may be there to replace the other, so that must be seen to live."""
    for other in earlier:
        if other.name in seen_alive and other.shared_flags != own.shared_flags:
            raise RendezvousStateError(f"This machine has {own.shared_flags}, but {other.label} {other.shared_flags}")
        if other.name in seen_alive and is_static and other.node_rank == own.node_rank:
            raise RendezvousStateError(f"{other.label} has --node-rank={own.node_rank} already")


def seated(present: Sequence[Machine], previous: Sequence[Machine], most: int, is_static: bool) -> list[Machine] | None:
    """None while some clash. The store's machine comes first, and those of the last round keep their places."""
    if len({machine.shared_flags for machine in present}) > 1:
        return None
    if is_static:
        by_number = {machine.node_rank: machine for machine in present}
        return [by_number[number] for number in sorted(by_number)] if len(by_number) == len(present) else None
    places = {machine.name: place for place, machine in enumerate(previous)}
    return sorted(present, key=lambda each: (not each.lends_store, places.get(each.name, most), each.node_rank))[:most]

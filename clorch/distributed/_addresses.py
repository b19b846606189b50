"""Where the processes that share a store can reach one another, and whether loopback will do."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from clorch.distributed import _network
from clorch.distributed._errors import DistNetworkError
from clorch.distributed._stores import PrefixStore, Store, TCPStore

# The launcher passes `--local-addr` on to its ranks in this variable.
LOCAL_ADDRESS = "CLORCH_LOCAL_ADDR"


class Whereabouts(NamedTuple):
    """What a process knows of its own place. An address that it does not know is empty."""

    machine: str
    address: str
    store_address: str
    chosen_address: str


def locate(store: Store, chosen_address: str | None) -> Whereabouts:
    inner = store._underlying_non_prefix_store if isinstance(store, PrefixStore) else store
    if isinstance(inner, TCPStore):
        return Whereabouts(_machine(), inner._connection.address, inner._connection.reached_at, chosen_address or "")
    return Whereabouts(_machine(), _network.outward_address() or "", "", chosen_address or "")


def _machine() -> str:
    """Processes with the same one share a loopback interface."""
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/net")
    return socket.gethostname()


def are_together(places: Sequence[Whereabouts]) -> bool:
    if all(_network.is_loopback(place.store_address) for place in places):
        return True
    return len({(place.machine, place.address) for place in places}) == 1


def addresses_of(places: Sequence[Whereabouts]) -> list[str]:
    if are_together(places):
        return [_network.loopback_for(places[0].store_address)] * len(places)
    # Those on the store's machine came by loopback. The others know what that machine is called.
    store_machine = next((each.store_address for each in places if not _network.is_loopback(each.store_address)), "")
    found = [
        place.chosen_address or (store_machine if _network.is_loopback(place.address) else place.address)
        for place in places
    ]
    if not all(found):
        raise DistNetworkError(
            f"process {found.index('')} cannot tell by which address the other machines reach it. "
            "Set GLOO_SOCKET_IFNAME, or give the launcher --local-addr"
        )
    return found

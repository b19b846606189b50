"""The store in which the machines of a job meet, and which machine serves it."""

from __future__ import annotations

import time
from datetime import timedelta

from clorch.distributed import _network
from clorch.distributed._errors import DistNetworkError
from clorch.distributed._stores import FileStore, Store, TCPStore
from clorch.distributed.elastic.rendezvous.api import RendezvousConnectionError
from clorch.distributed.launcher._config import DEFAULT_PORTS, LaunchConfig, Terms
from clorch.distributed.launcher._output import say

SECONDS_BEFORE_SAYING_WHY = 10


def open_store(config: LaunchConfig, terms: Terms) -> Store:
    store = FileStore(terms.path, config.min_nodes) if terms.path else _at_endpoint(config, terms)
    store.set_timeout(timedelta(seconds=terms.read_timeout))
    return store


def listens_on(store: Store) -> str | None:
    """None unless this process serves it."""
    return store._lease.server.host if isinstance(store, TCPStore) and store._lease else None


def _at_endpoint(config: LaunchConfig, terms: Terms) -> TCPStore:
    deadline, is_alone = time.monotonic() + terms.join_timeout, config.max_nodes == 1
    if terms.is_host or (terms.is_host is None and _is_here(terms.host, deadline)):
        is_private = is_alone or _network.is_loopback(terms.host) or _network.keeps_to_loopback()
        listen_on = _network.loopback_for(terms.host) if is_private else _network.EVERYWHERE
        try:
            return TCPStore._at(terms.host, terms.port, terms.read_timeout, listen_on)
        except DistNetworkError as error:  # Unless it had to be this one, another launcher on this machine serves it.
            if terms.is_host or is_alone:
                raise RendezvousConnectionError(f"{error}. Choose another --master-port or --rdzv-endpoint") from None
    port = terms.port or DEFAULT_PORTS[config.rdzv_backend]
    try:
        return TCPStore._at(terms.host, port, min(SECONDS_BEFORE_SAYING_WHY, deadline - time.monotonic()), None)
    except DistNetworkError as error:
        say(f"waiting for the launcher at {_network.with_port(terms.host, port)}: {error.__cause__}")
    try:
        return TCPStore._at(terms.host, port, deadline - time.monotonic(), None)
    except DistNetworkError as error:
        raise RendezvousConnectionError(
            f"No launcher answered at {_network.with_port(terms.host, port)} within {terms.join_timeout:g} s: "
            f"{error.__cause__}. One must run there with --node-rank=0, or with c10d know that name as its own or "
            "have --rdzv-conf=is_host=1"
        ) from None


def _is_here(host: str, deadline: float) -> bool:
    """A cluster may publish a machine's name some time after it has started."""
    has_said_why = False
    while True:
        try:
            return _network.is_loopback(host) or _network.is_this_machine(host)
        except (OSError, UnicodeError) as error:
            if time.monotonic() > deadline:
                raise RendezvousConnectionError(f"The endpoint's name {host!r} does not resolve: {error}") from None
            if not has_said_why:
                say(f"waiting for the endpoint's name {host!r} to resolve: {error}")
                has_said_why = True
        time.sleep(0.5)


def close(store: Store) -> None:
    """Free the port now. A traceback would keep the store, and so its server."""
    if isinstance(store, TCPStore) and store._lease:
        store._lease.server.close()

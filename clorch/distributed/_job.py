"""This process's membership of a job, which lasts until it exits."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from clorch.distributed import _clients, _roll_call
from clorch.distributed._errors import DistBackendError, DistStoreError
from clorch.distributed._wires import Wires

_T = TypeVar("_T")

# Once joined: the rank and the world size, and the clients on which collectives run.
place: tuple[int, int] | None = None
clients: _clients.Clients
wires: Wires
# Why no more collectives can run.
fault: str | None = None
_name: str | None = None
_pid: int | None = None
_farewell: Callable[[], None] | None = None


def within(seconds: float, function: Callable[[], _T]) -> _T:
    """Call `function`, or raise TimeoutError. Unlike a wait inside XLA, this one also ends at Ctrl-C."""
    outcome: Future[_T] = Future()

    def settle() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=settle, daemon=True).start()
    return outcome.result(seconds)


def fail(cause: str) -> None:
    """Run no more collectives, and have the ranks that wait for this one raise."""
    global fault
    if fault is None:
        fault = cause
        wires.cut(cause)


def join(venue: _roll_call.Venue, rank: int, size: int, seconds: float, farewell: Callable[[], None]) -> None:
    """Meet the other ranks. `farewell` is called at exit, and waits for them."""
    global place, clients, wires, fault, _name, _pid, _farewell
    if size == 1:
        return
    if place not in (None, (rank, size)):
        raise RuntimeError(f"This process joined as rank {place[0]} of {place[1]}, which lasts until it exits")
    if fault:
        raise DistBackendError(f"This process cannot join again, because earlier {fault}")
    if place is None:
        clients = _clients.Clients(rank, size)
    report = _roll_call.Report(rank, size, _name, _clients.has_nccl())
    orders = venue.attend(report, seconds, clients.coordinate)
    if place is not None:
        return
    place, _name, _pid, _farewell = (rank, size), orders.job, os.getpid(), farewell
    atexit.register(leave)
    fault = "the ranks could not connect to one another"
    addresses = orders.coordinator_host, orders.coordinator_port, orders.address
    try:
        within(seconds, lambda: clients.connect(*addresses, orders.has_gpus))
        wires = within(seconds, lambda: Wires(rank, size, orders.address, orders.job, clients.address_book))
    except TimeoutError:
        raise DistStoreError(f"Rank {rank} timed out after {seconds:g} s: {fault}") from None
    fault = None


def leave(status: int = 0) -> None:
    """Wait until all ranks have finished. A rank that failed, or whose job did, exits without them instead."""
    global _pid
    if _pid != os.getpid() or _farewell is None:
        return
    _pid = None
    if not (status or fault or hasattr(sys, "last_value")):
        _farewell()


def leave_for(request: SystemExit) -> None:
    """Exit handlers are not told the status, so whatever runs a rank's program passes it on."""
    leave(request.code if isinstance(request.code, int) else int(request.code is not None))

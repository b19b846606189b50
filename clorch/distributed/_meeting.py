"""How ranks meet for a collective: each says what it was asked to do, and data moves only if they agree."""

from __future__ import annotations

import contextlib
import functools
import json
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import jax

import clorch
from clorch._core.tensor import Tensor, value_of, wrap
from clorch._runtime import capture, devices
from clorch._runtime.layout import spec_of
from clorch._runtime.value import Value
from clorch.distributed import _job, _listening, _programs
from clorch.distributed._errors import DistBackendError

_T = TypeVar("_T")

_NOTE_BYTES = 256
_EXIT = "exit"

_one_at_a_time = threading.Lock()


@functools.cache
def _devices(platform: str) -> dict[int, Any]:
    return {device.id: device for device in jax.devices(platform)}


@functools.cache
def _host_of(rank: int) -> Any:
    return jax.local_devices(rank, "cpu")[0]


def _notes(ranks: Sequence[int], own: int, note: Any) -> dict[int, Any]:
    """Each rank's note. Notes have one size, so this succeeds whatever each rank is about to do."""
    in_order = sorted(ranks)
    text = json.dumps(note).encode().ljust(_NOTE_BYTES)
    texts = _programs.gather_notes(text, tuple(map(_host_of, in_order)), in_order.index(own))
    return {rank: json.loads(texts[at * _NOTE_BYTES : (at + 1) * _NOTE_BYTES]) for at, rank in enumerate(in_order)}


@contextlib.contextmanager
def _waiting_for(ranks: Sequence[int], seconds: float, purpose: str) -> Iterator[None]:
    with _one_at_a_time:
        _job.fault = f"{purpose} did not finish"  # It stays if Ctrl-C or an error ends the wait.
        try:
            yield
        except TimeoutError:
            raise DistBackendError(
                f"{purpose} timed out after {seconds:g} s: not all of ranks {list(ranks)} called it"
            ) from None
        except (RuntimeError, ValueError) as error:
            raise DistBackendError(f"{purpose} failed. Another rank may have died: {error}") from None
        _job.fault = None


def _require_possible(purpose: str) -> None:
    capture.refuse("calls a collective")
    if _job.fault:
        raise DistBackendError(f"{purpose} cannot run, because earlier {_job.fault}")


def first_caller(own: int, peers: Sequence[int], seconds: float, purpose: str) -> int:
    """The first of `peers` to wait for this rank in a pair's meeting for `purpose`, with a detail."""
    _require_possible(purpose)
    with _waiting_for(peers, seconds, purpose):
        return _listening.heard(
            peers,
            lambda peer: _notes([own, peer], own, _listening.NOTE)[peer],
            lambda note: note[0].startswith(purpose) and note[2] is not None,
            seconds,
        )


class Meeting:
    """One call of a collective. `details` has what each rank had to add to `purpose`, such as a size."""

    def __init__(
        self,
        ranks: Sequence[int],
        seconds: float,
        purpose: str,
        device: devices.device = devices.CPU,
        detail: Any = None,
    ) -> None:
        _require_possible(purpose)
        if device is devices.META:
            raise NotImplementedError(f"{purpose}: a meta tensor has no data to send")
        self.ranks, self.seconds, self.purpose, self.device = ranks, seconds, purpose, device
        self.own = ranks.index(_job.place[0]) if len(ranks) > 1 and _job.place else 0
        target = devices.jax_device(device)
        self.members: tuple[Any, ...] = (target,)
        self.details = [detail]
        if len(ranks) == 1:
            return
        note = [f"{purpose} on {device.type}", target.id, detail]
        purposes, ids, details = zip(*self._launch(lambda: self._exchange(note)), strict=True)
        if len(set(purposes)) > 1:
            calls = "".join(f"\n  rank {rank}: {call}" for rank, call in zip(ranks, purposes, strict=True))
            if any(call.startswith(_EXIT) for call in purposes):
                _job.fault = "a rank has exited"
            raise DistBackendError(f"All ranks must call the same collectives in the same order, not:{calls}")
        self.members, self.details = tuple(_devices(target.platform)[number] for number in ids), list(details)

    def _exchange(self, note: Any) -> list[Any]:
        """Every rank's note, once neither side of a pair has a listener in the way."""
        rank = self.ranks[self.own]
        if len(self.ranks) == 2:
            _listening.finish(self.ranks[1 - self.own])
        while _listening.NOTE in (notes := _notes(self.ranks, rank, note)).values():
            pass
        return [notes[each] for each in self.ranks]

    def _launch(self, launch: Callable[[], _T]) -> _T:
        with _waiting_for(self.ranks, self.seconds, self.purpose):
            return _job.within(self.seconds, launch)

    def run(self, body: _programs.Body, vector: Tensor, *settings: Hashable) -> list[Tensor]:
        """Run a program of its own on `vector`, which is not empty."""
        array = value_of(vector).array()
        results = self._launch(lambda: _programs.run(body, settings, self.members, self.own, array))
        return [wrap(Value(spec_of(result.shape, vector.dtype, self.device), result)) for result in results]

    def all_reduce(self, vector: Tensor, op: str) -> Tensor:
        return self.run(_programs.all_reduce, vector, op, (tuple(vector.shape),))[0] if len(vector) else vector

    def broadcast(self, data: Tensor | None, nbytes: int) -> Tensor:
        """The bytes of the one rank that gives any. Adding the others' zeros changes no bit."""
        return self.all_reduce(self.zeros(nbytes) if data is None else data, "SUM")

    def rows(self, body: _programs.Body, data: Tensor) -> list[Tensor]:
        """The result of `body`, in one equal part for each rank."""
        whole = self.run(body, data)[0] if len(data) else data
        return list(whole.tensor_split(len(self.ranks)))

    def zeros(self, nbytes: int) -> Tensor:
        return clorch.zeros(nbytes, dtype=clorch.uint8, device=self.device)


def say_farewell() -> bool:
    """Tell ranks that are waiting in a collective that this one is exiting. True if all are exiting."""
    assert _job.place is not None
    rank, size = _job.place
    try:
        listened = Meeting(range(size), _job.NEVER, _EXIT, detail=_listening.has_listened).details
        for peer in range(size):  # No listener may be left inside XLA.
            if peer != rank and (listened[rank] or listened[peer]):
                Meeting(sorted([rank, peer]), _job.NEVER, _EXIT)
    except DistBackendError:
        return False
    return True


def flat(tensor: Tensor) -> Tensor:
    return tensor.detach().reshape(-1)


def as_bytes(tensor: Tensor) -> Tensor:
    return wrap(value_of(flat(tensor))).view(clorch.uint8)


def store(target: Tensor, source: Tensor) -> None:
    """Write the elements or the bytes of `target`. As in PyTorch, autograd does not notice."""
    if target.numel():
        typed = source if source.dtype is target.dtype else wrap(value_of(source)).view(target.dtype)
        target._storage.write(target._layout, target._offset, value_of(typed.reshape(target.shape)))

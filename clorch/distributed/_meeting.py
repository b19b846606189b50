"""How ranks meet for a collective: each says what it was asked to do, and data moves only if they agree."""

from __future__ import annotations

import contextlib
import functools
import json
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import value_of, wrap
from clorch._operators.factories import zeros
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.layout import spec_of
from clorch._runtime.memory.value import Value, from_host
from clorch._runtime.record import capture
from clorch.distributed import _job, _listening, _programs
from clorch.distributed._clients import NEVER, seen_from
from clorch.distributed._errors import DistBackendError

_T = TypeVar("_T")

_NOTE_BYTES = 256
_EXIT = "exit"

_one_at_a_time = threading.Lock()


@functools.cache
def _host_of(rank: int) -> Any:
    return next(device for device in _job.clients.cpu.devices() if device.process_index == rank)


@functools.cache
def _gpu_numbered(number: int) -> Any:
    return next(device for device in _job.clients.gpu.devices() if device.id == number)


@functools.cache
def _number_of(gpu: devices.device) -> int:
    opened = _job.clients.gpu.local_devices()
    number: int = opened[gpu.index if len(opened) > 1 else 0].id
    return number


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
    """One call of a collective. `details` has what each rank had to add to `purpose`, such as a size.

    `group` tells groups of the same ranks apart. Without `allows_nccl`, a GPU's tensors travel through the host.
    """

    def __init__(
        self,
        ranks: Sequence[int],
        seconds: float,
        purpose: str,
        device: devices.device = devices.CPU,
        detail: Any = None,
        group: int = 0,
        allows_nccl: bool = False,
    ) -> None:
        _require_possible(purpose)
        if device is devices.META:
            raise NotImplementedError(f"{purpose}: a meta tensor has no data to send")
        self.ranks, self.seconds, self.purpose, self.device = ranks, seconds, purpose, device
        self.own = ranks.index(_job.place[0]) if len(ranks) > 1 and _job.place else 0
        self.details = [detail]
        if len(ranks) == 1:
            self.members: tuple[Any, ...] = (devices.jax_device(device),)
            return
        offers_gpu = allows_nccl and device is not devices.CPU and _job.clients.gpu is not None
        note = [f"{purpose} on {device.type}", _number_of(device) if offers_gpu else None, detail, group]
        purposes, gpus, details, groups = zip(*self._launch(lambda: self._exchange(note)), strict=True)
        if len(set(purposes)) > 1:
            calls = "".join(f"\n  rank {rank}: {call}" for rank, call in zip(ranks, purposes, strict=True))
            if any(call.startswith(_EXIT) for call in purposes):
                _job.fault = "a rank has exited"
            raise DistBackendError(f"All ranks must call the same collectives in the same order, not:{calls}")
        if len(set(groups)) > 1:
            raise DistBackendError(
                f"Ranks {list(ranks)} called {purpose} on different groups. They must use their groups in one order"
            )
        self.by_nccl = None not in gpus  # A pair's transfers may belong to groups with different backends.
        self.members = tuple(map(_gpu_numbered, gpus) if self.by_nccl else map(_host_of, ranks))
        self.details = list(details)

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
        array = self._outgoing(value_of(vector))
        results = self._launch(lambda: _programs.run(body, settings, self.members, self.own, array))
        return [wrap(self._incoming(result, vector)) for result in results]

    def _outgoing(self, value: Value) -> Any:
        if len(self.ranks) == 1:
            return value.array()
        if not self.by_nccl or type(value.array()) is np.ndarray:
            return value.numpy()
        value.lent = True
        return seen_from(self.members[self.own], value.array())

    def _incoming(self, result: Any, like: Tensor) -> Value:
        spec = spec_of(result.shape, like.dtype, self.device)
        if len(self.ranks) == 1:
            return Value(spec, result)
        if not self.by_nccl:
            return from_host(np.asarray(result)).moved_to(self.device)
        value = Value(spec, seen_from(devices.jax_device(self.device), result))
        value.lent = True
        return value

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
        return zeros(nbytes, dtype=dtypes.uint8, device=self.device)


def say_farewell() -> bool:
    """Tell ranks that are waiting in a collective that this one is exiting. True if all are exiting."""
    assert _job.place is not None
    rank, size = _job.place
    try:
        listened = Meeting(range(size), NEVER, _EXIT, detail=_listening.has_listened).details
        for peer in range(size):  # No listener may be left inside XLA.
            if peer != rank and (listened[rank] or listened[peer]):
                Meeting(sorted([rank, peer]), NEVER, _EXIT)
    except DistBackendError:
        return False
    return True


def flat(tensor: Tensor) -> Tensor:
    return tensor.detach().reshape(-1)


def as_bytes(tensor: Tensor) -> Tensor:
    return wrap(value_of(flat(tensor))).view(dtypes.uint8)


def store(target: Tensor, source: Tensor) -> None:
    """Write the elements or the bytes of `target`. As in PyTorch, autograd does not notice."""
    if target.numel():
        typed = source if source.dtype is target.dtype else wrap(value_of(source)).view(target.dtype)
        target._storage.write(target._layout, target._offset, value_of(typed.reshape(target.shape)))

"""How ranks meet for a collective: each says what it was asked to do, and data moves only if they agree."""

from __future__ import annotations

import contextlib
import functools
import math
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import value_of, wrap
from clorch._operators.factories import zeros
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.layout import Shape, Spec, spec_of
from clorch._runtime.memory.value import Value, from_host_as
from clorch._runtime.record import capture
from clorch.distributed import _job, _programs, _traffic
from clorch.distributed._clients import NEVER, seen_from
from clorch.distributed._errors import DistBackendError
from clorch.distributed._launches import Launch, require_sound

_EXIT = "exit"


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


def _require_possible(purpose: str) -> None:
    capture.refuse("calls a collective")
    require_sound(purpose)


def first_caller(peers: Sequence[int], seconds: float, purpose: str) -> int:
    """The first of `peers` to wait for this rank in a pair's meeting for `purpose`, with a detail."""
    _require_possible(purpose)

    def is_wanted(note: Any) -> bool:
        return bool(note[0].startswith(purpose) and note[2] is not None)

    return Launch(lambda: _job.wires.first_with(peers, is_wanted), purpose, peers, seconds).wait()


class Meeting:
    """One call of a collective. `details` has what each rank had to add to `purpose`, such as a size.

    `group` tells groups of the same ranks apart. Without `allows_nccl`, a GPU's tensors travel through the host.
    Unless it `waits` for the other ranks, their disagreement is raised by whatever first needs them.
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
        waits: bool = True,
    ) -> None:
        _require_possible(purpose)
        if device is devices.META:
            raise NotImplementedError(f"{purpose}: a meta tensor has no data to send")
        self.ranks, self.seconds, self.purpose, self.device = ranks, seconds, purpose, device
        self.own = ranks.index(_job.place[0]) if len(ranks) > 1 and _job.place else 0
        self._details, self._agreement = [detail], None
        if len(ranks) == 1:
            self.members: tuple[Any, ...] = (devices.jax_device(device),)
            return
        offers_gpu = allows_nccl and device is not devices.CPU and _job.clients.gpu is not None
        note = [f"{purpose} on {device.type}", _number_of(device) if offers_gpu else None, detail, group]
        self._agreement = Launch(lambda: self._agree(note), purpose, ranks, seconds)
        if waits:
            self._await_agreement()

    def _await_agreement(self) -> None:
        if self._agreement is not None:
            self._agreement.wait()

    @property
    def details(self) -> list[Any]:
        self._await_agreement()
        return self._details

    def _agree(self, note: list[Any]) -> None:
        notes = _job.wires.exchange([*self.ranks[: self.own], *self.ranks[self.own + 1 :]], note)
        purposes, gpus, details, groups = zip(*[notes.get(rank, note) for rank in self.ranks], strict=True)
        if len(set(purposes)) > 1:
            calls = "".join(f"\n  rank {rank}: {call}" for rank, call in zip(self.ranks, purposes, strict=True))
            if any(call.startswith(_EXIT) for call in purposes):
                _job.fail("a rank has exited")
            raise DistBackendError(f"All ranks must call the same collectives in the same order, not:{calls}")
        if len(set(groups)) > 1:
            raise DistBackendError(
                f"Ranks {list(self.ranks)} called {self.purpose} on different groups. They must use their groups in "
                "one order"
            )
        self.by_nccl = None not in gpus  # A pair's transfers may belong to groups with different backends.
        self.members = tuple(map(_gpu_numbered, gpus) if self.by_nccl else map(_host_of, self.ranks))
        self._details = list(details)

    def start(
        self,
        body: _programs.Body,
        vector: Tensor,
        shapes: Sequence[Shape],
        *settings: Hashable,
        pieces: tuple[Shape, ...] | None = None,
    ) -> list[Tensor]:
        """Launch a program of its own on `vector`, which is not empty. The first use of a result waits for it.

        A reduction's result is cut into `pieces`: by its program on a GPU, and with no copy on the host.
        """
        value, specs = value_of(vector), [spec_of(shape, vector.dtype, self.device) for shape in shapes]
        try:
            value.computed()
        except BaseException as error:
            if len(self.ranks) > 1:  # The others have been promised the data.
                _job.fail(f"the operand of {self.purpose} could not be computed: {error!r}")
            raise

        def run() -> list[Value]:
            is_cut_here = pieces is not None and self.members[0].platform == "cpu"
            given = settings if pieces is None or is_cut_here else (*settings, pieces)
            results = _programs.run(body, given, self.members, self.own, self._outgoing(value))
            if is_cut_here:
                results = _programs.in_pieces(np.asarray(results[0]), pieces)
            return [*map(self._incoming, results, specs)]

        if len(self.ranks) == 1:
            return [*map(wrap, run())]
        _traffic.note(body.__name__, value.spec.nbytes)
        return Arrival(Launch(run, self.purpose, self.ranks, self.seconds, self._agreement)).tensors(specs)

    def start_for(self, target: Tensor, body: _programs.Body, vector: Tensor, *settings: Hashable) -> Tensor:
        """`start` for one result with the shape of `target`, which may be empty."""
        if target.numel():
            return self.start(body, vector, [target._layout.shape], *settings)[0]
        self._await_agreement()  # No later step will report a disagreement.
        return target

    def run(self, body: _programs.Body, vector: Tensor, length: int, *settings: Hashable) -> Tensor:
        """`start` for a result that is one vector, and wait for it."""
        (result,) = self.start(body, vector, [(length,)], *settings)
        value_of(result).computed()
        return result

    def _outgoing(self, value: Value) -> Any:
        if len(self.ranks) == 1:
            return value.array()
        if not self.by_nccl or type(value.array()) is np.ndarray:
            return value.numpy()
        value.lent = True
        return seen_from(self.members[self.own], value.array())

    def _incoming(self, result: Any, spec: Spec) -> Value:
        if len(self.ranks) == 1:
            return Value(spec, _cut_to(spec.shape, result))
        if not self.by_nccl:
            return from_host_as(_cut_to(spec.shape, np.asarray(result)), spec.dtype).moved_to(self.device)
        value = Value(spec, _cut_to(spec.shape, seen_from(devices.jax_device(self.device), result)))
        value.lent = True
        return value

    def all_reduce(self, vector: Tensor, op: str) -> Tensor:
        return self.run(_programs.all_reduce, vector, len(vector), op) if len(vector) else vector

    def broadcast(self, data: Tensor | None, nbytes: int) -> Tensor:
        """The bytes of the one rank that gives any. Adding the others' zeros changes no bit."""
        return self.all_reduce(self.zeros(nbytes) if data is None else data, "SUM")

    def rows(self, body: _programs.Body, data: Tensor) -> list[Tensor]:
        """The result of `all_gather` or `all_to_all`, in one equal part for each rank."""
        length = len(data) * (len(self.ranks) if body is _programs.all_gather else 1)
        return list((self.run(body, data, length) if length else data).tensor_split(len(self.ranks)))

    def zeros(self, nbytes: int) -> Tensor:
        return zeros(nbytes, dtype=dtypes.uint8, device=self.device)


def _cut_to(shape: Shape, array: Any) -> Any:
    """All ranks run one program, so its results have the size of the largest part, and at least one dimension."""
    if array.shape == shape:
        return array
    return array.reshape(shape) if array.size == math.prod(shape) else array[tuple(map(slice, shape))]


class Arrival:
    """The source of values that are on their way."""

    def __init__(self, launch: Launch[list[Value]]) -> None:
        self.launch = launch

    def tensors(self, specs: Sequence[Spec]) -> list[Tensor]:
        values = [Value(spec, None, self) for spec in specs]
        self.awaited = [*map(weakref.ref, values)]
        return [*map(wrap, values)]

    def run(self) -> None:
        for reference, arrived in zip(self.awaited, self.launch.wait(), strict=True):
            if (value := reference()) is not None and value.source is self:
                value.hold(arrived.data)
                value.lent, value.source = arrived.lent, None


def say_farewell() -> None:
    """Wait until all ranks are exiting, or tell those that are waiting in a collective that this one is."""
    assert _job.place is not None
    with contextlib.suppress(DistBackendError):
        Meeting(range(_job.place[1]), NEVER, _EXIT)


def flat(tensor: Tensor) -> Tensor:
    return tensor.detach().reshape(-1)


def as_bytes(tensor: Tensor) -> Tensor:
    return wrap(value_of(flat(tensor))).view(dtypes.uint8)


def store(target: Tensor, source: Tensor) -> None:
    """Write the elements or the bytes of `target`. As in PyTorch, autograd does not notice."""
    if target.numel():
        typed = source if source.dtype is target.dtype else wrap(value_of(source)).view(target.dtype)
        target._storage.write(target._layout, target._offset, value_of(typed.reshape(target.shape)))

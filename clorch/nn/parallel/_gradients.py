"""Averages a model's gradients over the ranks, in buckets that leave while the backward pass goes on."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from clorch._core.tape import engine
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, value_of, wrap
from clorch._operators import construction
from clorch._operators.arranging.sparse_forms import sparse_coo_tensor
from clorch._operators.factories import zeros_like
from clorch._operators.joining import cat
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.devices import CPU
from clorch.autograd.grad_mode import no_grad
from clorch.distributed import _exchanges, _lockstep, _programs
from clorch.distributed._bucket import GradBucket
from clorch.distributed._groups import ProcessGroup
from clorch.distributed._meeting import Meeting, flat, store
from clorch.futures import Future


class _Launched(NamedTuple):
    """A bucket on its way, and the gradients that went into it."""

    meeting: Meeting
    means: list[Tensor]
    values: list[Any]


def _buckets(parameters: Sequence[Tensor], capacities: Sequence[float]) -> list[list[Tensor]]:
    """In the order in which their gradients will be ready. The last capacity, in bytes, repeats."""
    full: list[list[Tensor]] = []
    filling: dict[Any, tuple[list[Tensor], int]] = {}
    for parameter in reversed(parameters):
        bucket, nbytes = filling.pop(kind := (parameter.dtype, parameter.device), ([], 0))
        bucket.insert(0, parameter)
        if nbytes + parameter.nbytes >= capacities[min(len(full), len(capacities) - 1)]:
            full.append(bucket)
        else:
            filling[kind] = bucket, nbytes + parameter.nbytes
    return full + [bucket for bucket, _ in filling.values()]


def _present_values(bucket: Sequence[Tensor]) -> list[Any]:
    return [None if each._grad is None else value_of(each._grad) for each in bucket]


class Averager:
    """One collective a step for each bucket. Its hooks go when it does."""

    def __init__(
        self,
        parameters: dict[str, Tensor],
        group: ProcessGroup,
        sparse: Container[Tensor],
        capacities: Sequence[float],
        overlaps: bool,
    ) -> None:
        """`sparse` are the parameters whose gradients will be sparse. Each is averaged by itself.

        If it `overlaps`, a bucket is launched once it is ready, so all ranks must use the same parameters.
        """
        self.parameters, self.group, self.overlaps = parameters, group, overlaps and group.size() > 1
        self.tables = [each for each in parameters.values() if each in sparse]
        self.buckets = _buckets(
            [each for each in parameters.values() if each.numel() and each not in sparse], capacities
        )
        self.is_armed, self.divisor = False, group.size()
        self.hook: Callable[[GradBucket], Any] | None = None
        self.unused: list[str] = []
        self.used: set[int] = set()
        self.last_uses: list[int] = []
        self._forget_pass()
        note_use = weakref.WeakMethod(self._note_use)
        for parameter in parameters.values():
            hook = parameter.register_post_accumulate_grad_hook(lambda leaf: (method := note_use()) and method(leaf))
            weakref.finalize(self, hook.remove).atexit = False
        weakref.finalize(self, _lockstep.forget, id(self)).atexit = False

    def _forget_pass(self) -> None:
        self.launched: list[_Launched] = []
        # For each bucket but the last, the ids of the parameters that this backward pass has yet to reach.
        self.missing = [set(map(id, bucket)) for bucket in self.buckets[:-1]] if self.overlaps else []

    def begin_step(self, is_armed: bool, divisor: int) -> None:
        _lockstep.release(id(self))
        if is_armed:
            _lockstep.release_for_closure()
        if engine.passes.current is None:  # An earlier pass may have failed halfway.
            self._forget_pass()
        # A forward pass under `no_sync` does not excuse an earlier one whose backward pass is still to come.
        self.is_armed, self.divisor = self.is_armed or is_armed, divisor

    def _note_use(self, parameter: Tensor) -> None:
        is_table = any(parameter is table for table in self.tables)
        if parameter._grad is not None and parameter._grad.is_sparse != is_table:
            raise RuntimeError(
                "DistributedDataParallel needs sparse gradients for the weights of embeddings with sparse=True, and "
                f"strided ones for all else, but one of {list(parameter.shape)} got a {parameter._grad.layout} one"
            )
        self.used.add(id(parameter))
        if not self.is_armed:
            return
        engine.passes.afterwards[self._average] = None
        for missing in self.missing[len(self.launched) :]:
            missing.discard(id(parameter))
        while self.hook is None and len(self.launched) < len(self.missing) and not self.missing[len(self.launched)]:
            self.launched.append(self._launch(len(self.launched), self._packed(len(self.launched), takes_part=True)))

    def _average(self) -> None:
        self.is_armed = False
        self.unused = [name for name, parameter in self.parameters.items() if id(parameter) not in self.used]
        if self.group.size() > 1 or self.hook:
            self._exchange(takes_part=True)
        self.used.clear()

    def stand_in(self) -> None:
        """For a rank that has run out of inputs: add zeros to the others' gradients, and leave its own alone."""
        self._exchange(takes_part=False)
        _lockstep.release(id(self))

    def _exchange(self, takes_part: bool) -> None:
        with no_grad():
            launched = self.launched
            self._forget_pass()
            vectors = {index: self._packed(index, takes_part) for index in range(len(launched), len(self.buckets))}
            _lockstep.hold_until_updated(id(self), self.parameters.values())
            uses = self._reduce(launched, vectors, takes_part) if self.buckets else []
            for index, table in enumerate(self.tables, len(self.buckets)):
                self._reduce_rows(index, table, takes_part)
            _lockstep.hold_until_updated(id(self), self.parameters.values(), is_repeat=uses == self.last_uses)
        self.last_uses = uses

    def _packed(self, index: int, takes_part: bool) -> Tensor:
        grads = [
            each._grad if takes_part and each._grad is not None else zeros_like(each) for each in self.buckets[index]
        ]
        # Dividing first keeps a sum of half-precision gradients from overflowing.
        return _exchanges.vector_of(grads, None if self.hook else 1 / self.divisor)

    def _launch(self, index: int, vector: Tensor, detail: Any = None) -> _Launched:
        bucket, purpose = self.buckets[index], f"the averaging of {len(vector)} {vector.dtype} gradients"
        meeting, shapes = (
            self.group._meet(purpose, vector.device, detail, waits=False),
            tuple([x._layout.shape for x in bucket]),
        )
        return _Launched(
            meeting, meeting.start(_programs.all_reduce, vector, shapes, "SUM", pieces=shapes), _present_values(bucket)
        )

    def _bucket(self, index: int, parameters: list[Tensor], vector: Tensor) -> GradBucket:
        return GradBucket(index, index == len(self.buckets) + len(self.tables) - 1, parameters, vector)

    def _reduce(self, launched: list[_Launched], vectors: dict[int, Tensor], takes_part: bool) -> list[int]:
        """Average what is left, and return which of the buckets' parameters any rank has used."""
        parameters = [each for bucket in self.buckets for each in bucket]
        uses: list[int] = [takes_part and id(each) in self.used for each in parameters]
        # A hook or a reentrant checkpoint may have changed a gradient after its bucket left.
        stale = [at for at, each in enumerate(launched) if each.values != _present_values(self.buckets[at])]
        if self.hook is None:
            launched += [self._launch(index, vector, [all(uses), stale]) for index, vector in vectors.items()]
            value_of(launched[-1].means[0]).computed()  # One wait serves for the details too.
            details, means = launched[-1].meeting.details, [each.means for each in launched]
        else:
            details = self.group._meet(
                f"the averaging of {len(uses)} gradients by a hook", detail=[all(uses), []]
            ).details
            means = [_through(self.hook, self._bucket(at, self.buckets[at], vector)) for at, vector in vectors.items()]
        for index in sorted({index for _, stale in details for index in stale}):
            means[index] = self._launch(index, self._packed(index, takes_part)).means
        if not all(uses_all for uses_all, _ in details):
            own_uses = construction.tensor(uses, dtype=dtypes.uint8, device=CPU)
            uses = _exchanges.reduced(self.group, "the search for unused parameters", [own_uses], "MAX")[0].tolist()
        for parameter, mean, use in zip(parameters, itertools.chain(*means), uses, strict=True):
            value_of(mean).computed()
            if takes_part and use:
                _set_gradient(parameter, mean)
        return uses

    def _reduce_rows(self, index: int, table: Tensor, takes_part: bool) -> None:
        """The ranks exchange only the rows that they hold, unless a hook needs a buffer."""
        own = table._grad.coalesce() if takes_part and table._grad is not None else None
        count, is_used = 0 if own is None else own._nnz(), takes_part and id(table) in self.used
        meeting = self.group._meet("the averaging of a sparse gradient", table.device, detail=[is_used, count])
        if not any(used for used, _ in meeting.details):
            return
        counts = [count for _, count in meeting.details]
        rows = _gathered(meeting, counts, table.new_zeros(0, dtype=dtypes.int64) if own is None else own.indices()[0])
        if self.hook is None:
            values = _gathered(meeting, counts, table[:0] if own is None else own.values() / self.divisor)
        else:
            rows, vector = rows.unique(), flat(zeros_like(table) if own is None else own.to_dense())
            values = _through(self.hook, self._bucket(index, [table], vector))[0][rows]
        if takes_part:
            table._grad = sparse_coo_tensor(rows[None], values, table.shape).coalesce()


def _gathered(meeting: Meeting, counts: Sequence[int], part: Tensor) -> Any:
    """Every rank's part, in order. They are padded to a power of two, so that few programs are compiled."""
    padded = part.new_zeros((1 << max(counts).bit_length(), *part.shape[1:]))
    padded[: len(part)] = part
    parts = meeting.run(_programs.all_gather, flat(padded), len(counts) * padded.numel()).view(
        len(counts), *padded.shape
    )
    return cat([each[:count] for each, count in zip(parts, counts, strict=True)])


def _through(hook: Callable[[GradBucket], Any], bucket: GradBucket) -> list[Tensor]:
    given, future = bucket.buffer(), hook(bucket)
    if not isinstance(future, Future):
        raise RuntimeError(f"A communication hook must return a torch.futures.Future, not {type(future).__name__}")
    result = future.wait()
    if not isinstance(result, Tensor) or result.numel() != given.numel():
        found = f"one of {result.numel()}" if isinstance(result, Tensor) else type(result).__name__
        raise RuntimeError(f"A communication hook's future must hold a tensor of {given.numel()} elements, not {found}")
    bucket.set_buffer(flat(result).to(given))
    return bucket.gradients()


def _set_gradient(parameter: Tensor, mean: Tensor) -> None:
    if parameter._grad is None:
        parameter._grad = wrap(value_of(mean.reshape(parameter.shape)), dense_layout(parameter))
    else:
        store(parameter._grad, mean)

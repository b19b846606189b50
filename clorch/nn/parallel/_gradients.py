"""Averages a model's gradients over the ranks when a backward pass ends."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Container, Sequence
from typing import Any

from clorch._core.tape import engine
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, value_of, wrap
from clorch._operators import construction
from clorch._operators.arranging.sparse_forms import sparse_coo_tensor
from clorch._operators.factories import zeros_like
from clorch._operators.joining import cat
from clorch._operators.toolkit import Array, Promote, Scalar, op, xp
from clorch._runtime.ir import dtypes
from clorch.autograd.grad_mode import no_grad
from clorch.distributed import _lockstep, _programs
from clorch.distributed._bucket import GradBucket
from clorch.distributed._groups import ProcessGroup
from clorch.distributed._meeting import Meeting, flat, store
from clorch.futures import Future


@op(promote=Promote.COMMON, portable=True, differentiable=False)
def _scaled_vector(tensors: Sequence[Array], factor: Scalar) -> Array:
    """One kernel, since XLA's CPU backend takes three times as long over `cat` and a division."""
    return xp.concatenate([tensor.reshape(-1) for tensor in tensors]) * factor


class Averager:
    """One collective a step for each dtype and device. Its hooks go when it does."""

    def __init__(self, parameters: dict[str, Tensor], group: ProcessGroup, sparse: Container[Tensor]) -> None:
        """`sparse` are the parameters whose gradients will be sparse. Each is averaged by itself."""
        self.parameters, self.group = parameters, group
        self.tables = [each for each in parameters.values() if each in sparse]
        self.is_armed, self.divisor = False, group.size()
        self.hook: Callable[[GradBucket], Any] | None = None
        self.unused: list[str] = []
        self.used: set[int] = set()
        self.last_uses: list[list[int]] = []
        buckets: dict[Any, list[Tensor]] = {}
        note_use = weakref.WeakMethod(self._note_use)
        for parameter in parameters.values():
            if parameter.numel() and parameter not in sparse:
                buckets.setdefault((parameter.dtype, parameter.device), []).append(parameter)
            hook = parameter.register_post_accumulate_grad_hook(lambda leaf: (method := note_use()) and method(leaf))
            weakref.finalize(self, hook.remove).atexit = False
        self.buckets = list(buckets.values())
        weakref.finalize(self, _lockstep.forget, id(self)).atexit = False

    def begin_step(self, is_armed: bool, divisor: int) -> None:
        _lockstep.release(id(self))
        if is_armed:
            _lockstep.release_for_closure()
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
        if self.is_armed:
            engine.passes.afterwards[self._average] = None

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
            vectors = [self._packed(bucket, takes_part) for bucket in self.buckets]
            _lockstep.hold_until_updated(id(self), self.parameters.values())
            uses = [self._reduce(index, vector, takes_part) for index, vector in enumerate(vectors)]
            for index, table in enumerate(self.tables, len(vectors)):
                self._reduce_rows(index, table, takes_part)
            _lockstep.hold_until_updated(id(self), self.parameters.values(), is_repeat=uses == self.last_uses)
        self.last_uses = uses

    def _packed(self, bucket: list[Tensor], takes_part: bool) -> Tensor:
        grads = [each._grad if takes_part and each._grad is not None else zeros_like(each) for each in bucket]
        # Dividing first keeps a sum of half-precision gradients from overflowing.
        vector: Tensor = _scaled_vector(grads, 1 if self.hook else 1 / self.divisor)
        return vector

    def _bucket(self, index: int, parameters: list[Tensor], vector: Tensor) -> GradBucket:
        return GradBucket(index, index == len(self.buckets) + len(self.tables) - 1, parameters, vector)

    def _reduce(self, index: int, vector: Tensor, takes_part: bool) -> list[int]:
        """Average one bucket, and return which of its parameters any rank has used."""
        bucket = self.buckets[index]
        uses: list[int] = [takes_part and id(each) in self.used for each in bucket]
        purpose = f"the averaging of {len(vector)} {vector.dtype} gradients{' by a hook' * bool(self.hook)}"
        meeting = self.group._meet(purpose, vector.device, detail=all(uses))
        if not all(meeting.details):
            own_uses = construction.tensor(uses, dtype=dtypes.uint8, device=vector.device)
            uses = meeting.all_reduce(own_uses, "MAX").tolist()
        if self.hook is None:
            means = meeting.run(_programs.all_reduce, vector, "SUM", tuple(tuple(each.shape) for each in bucket))
        else:
            means = _through(self.hook, self._bucket(index, bucket, vector))
        for parameter, mean, use in zip(bucket, means, uses, strict=True):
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
    parts = meeting.run(_programs.all_gather, flat(padded))[0].view(len(counts), *padded.shape)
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

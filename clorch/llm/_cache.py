"""The keys and values of earlier tokens, in buffers whose shapes never change."""

from __future__ import annotations

from clorch._core.tensor.mutation import assign
from clorch._operators.factories import arange, ones_like, zeros
from clorch._operators.toolkit import Array, Promote, Raw, Tensor, on_numpy, op, set_at
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.layout import Spec
from clorch._runtime.system.deferred import jax
from clorch.llm._settings import require_sizes
from clorch.nn.modules.utils import Device


def real_tokens(input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
    """(batch, length) booleans: false for padding."""
    if input_ids.ndim != 2 or not input_ids.shape[1]:
        raise RuntimeError(
            f"Expected input_ids of shape (batch, length) and not empty, but got {list(input_ids.shape)}"
        )
    if attention_mask is None:
        return ones_like(input_ids, dtype=dtypes.bool)
    if attention_mask.shape != input_ids.shape:
        raise RuntimeError(
            f"attention_mask must have input_ids' shape, {list(input_ids.shape)}, not {list(attention_mask.shape)}"
        )
    return attention_mask.bool()


def positions_and_mask(
    input_ids: Tensor, attention_mask: Tensor | None, cache: KVCache | None
) -> tuple[Tensor, Tensor | None]:
    """What a causal model's layers need to know of a call. No mask stands for the plain causal one."""
    if cache is not None:
        return cache.advance(input_ids, attention_mask)
    real = real_tokens(input_ids, attention_mask)
    slots = arange(real.shape[1], device=real.device)
    if attention_mask is None:
        return slots, None
    return (real.cumsum(1) - 1).clamp(min=0), _visible(real, slots)


def _visible(real: Tensor, query_slots: Tensor) -> Tensor:
    earlier = arange(real.shape[1], device=real.device) <= query_slots[:, None]
    return real[:, None, None] & earlier


def _require_room(start: int, count: int, max_length: int) -> None:
    if start + count > max_length:
        raise RuntimeError(
            f"The KV cache has room for {max_length} tokens and holds {start}, so {count} more do not fit. "
            "Make one with a larger max_length, or call reset()"
        )


def _stored(buffer: Array, update: Array, start: Array, dim: int) -> Array:
    if not on_numpy():
        return jax.lax.dynamic_update_slice_in_dim(buffer, update, start, dim)
    return set_at(buffer, _slots(buffer, update.shape[dim], start, dim), update)


def _slots(buffer: Array, count: int, start: Raw, dim: int) -> tuple[slice, ...]:
    first = min(int(start), buffer.shape[dim] - count)  # As XLA does, until the check reports it.
    return (*[slice(None)] * dim, slice(first, first + count))


def _store_states(buffer: Array, states: Array, start: Raw) -> None:
    buffer[_slots(buffer, states.shape[-2], start, buffer.ndim - 2)] = states.reshape(
        *buffer.shape[:-2], *states.shape[-2:]
    )


def _check_room(mask_spec: Spec, real_spec: Spec, start: Array) -> None:
    _require_room(int(start), real_spec.shape[1], mask_spec.shape[1])


@op(portable=True, differentiable=False, check=_check_room)
def _with_tokens(mask: Array, real: Array, start: Raw) -> Array:
    return _stored(mask, real, start, 1)


@op(promote=Promote.NONE, portable=True, linear=True, overwrite=_store_states)
def _with_states(buffer: Array, states: Array, start: Raw) -> Array:
    stored = _stored(buffer, states.reshape(*buffer.shape[:-2], *states.shape[-2:]), start, buffer.ndim - 2)
    return stored if on_numpy() else jax.lax.optimization_barrier(stored)


class _Buffer:
    """One layer's keys or values.

    XLA repeats a write, on a copy, for each reader that it can fuse the write into. A product with a batch dimension of
    size one starts with such a reader, a reshape, so the buffer is stored without those dimensions.
    """

    def __init__(self, states: Tensor, max_length: int) -> None:
        if states.ndim != 4:
            raise RuntimeError(f"Expected states of shape (batch, heads, length, width), not {list(states.shape)}")
        batch_size, self.heads, _, self.width = states.shape
        leading = [size for size in (batch_size, self.heads) if size != 1]
        self.data = states.new_zeros(*leading, max_length, self.width)

    def write(self, states: Tensor, start: Tensor) -> Tensor:
        assign(self.data, _with_states(self.data, states, start))
        return self.data.view(len(states), self.heads, *self.data.shape[-2:])


class KVCache:
    """Room for `max_length` tokens of `batch_size` sequences, padding included.

    In each call a model first calls `advance`, and then each attention layer calls `update`, always in the same order.
    A layer's buffers are made at its first `update`. All that changes afterwards is the contents of tensors, so every
    step of decoding is the same program.
    """

    def __init__(self, batch_size: int, max_length: int, *, device: Device = None) -> None:
        require_sizes(batch_size=batch_size, max_length=max_length)
        self.batch_size, self.max_length = batch_size, max_length
        self.length = zeros((), dtype=dtypes.int64, device=device)
        self._layers: list[list[_Buffer]] = []
        self._real = zeros(batch_size, max_length, dtype=dtypes.bool, device=device)
        # The call in progress: its first slot, its number of tokens, and the layer whose turn it is.
        self._start = self.length.clone()
        self._count = self._layer = 0

    def advance(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Take the next slots for (batch, length) new tokens, of which `attention_mask` marks the real ones.

        Returns their positions, (batch, length), in which padding does not count, and a boolean mask of the slots that
        each may attend to, (batch, 1, length, max_length).
        """
        real = real_tokens(input_ids, attention_mask)
        batch_size, count = real.shape
        if batch_size != self.batch_size:
            raise RuntimeError(f"The KV cache is for a batch of {self.batch_size}, but input_ids has {batch_size} rows")
        if count > self.max_length:
            _require_room(int(self.length), count, self.max_length)
        positions = (self._real.sum(1, keepdim=True) + real.cumsum(1) - 1).clamp(min=0)
        assign(self._real, _with_tokens(self._real, real, self.length))
        self._start.copy_(self.length)
        self.length.add_(count)
        self._count, self._layer = count, 0
        return positions, _visible(self._real, self._start + arange(count, device=real.device))

    def update(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Store the next layer's (batch, heads, length, width) states, and return all its `max_length` of each."""
        if not self._count:
            raise RuntimeError("KVCache.update() needs the slots that advance() takes: call that first")
        is_new = self._layer == len(self._layers)
        buffers = [_Buffer(states, self.max_length) for states in (key, value)] if is_new else self._layers[self._layer]
        keys, values = buffers
        self._require_fit(key, keys)
        self._require_fit(value, values)
        if is_new:
            self._layers.append(buffers)
        self._layer += 1
        return keys.write(key, self._start), values.write(value, self._start)

    def reset(self) -> None:
        """Forget every token, and keep the buffers."""
        # Masking is not enough: a weight of zero on a leftover infinity would give NaN.
        for tensor in (self.length, self._real, *(buffer.data for layer in self._layers for buffer in layer)):
            tensor.detach_().zero_()
        self._count = 0

    def _require_fit(self, states: Tensor, buffer: _Buffer) -> None:
        shape, dtype = (self.batch_size, buffer.heads, self._count, buffer.width), buffer.data.dtype
        if states.shape != shape or states.dtype is not dtype:
            raise RuntimeError(
                f"Layer {self._layer} of the KV cache expects {dtype} states of shape {list(shape)}, "
                f"but got {states.dtype} of shape {list(states.shape)}"
            )

    def __repr__(self) -> str:
        return f"KVCache(batch_size={self.batch_size}, max_length={self.max_length})"

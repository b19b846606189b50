"""Attention through cuDNN, which never stores the scores. Where that cannot be had, the op takes blocks of queries."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._core.settings.switches import cudnn_sdp_enabled, flash_sdp_enabled, mem_efficient_sdp_enabled
from clorch._operators.neural.attention_blocks import Attention
from clorch._operators.shapes import fits
from clorch._operators.toolkit import Array, Promote, Raw, Tensor, dtypes, formats, op
from clorch._runtime.execute import spreading
from clorch._runtime.ir import devices, sizes
from clorch._runtime.ir.arrays import is_for_accelerator
from clorch._runtime.record.threads import this_thread
from clorch._runtime.system.deferred import jax, jnp

# By the major number of the compute capability: Ampere, and Hopper or later.
_WIDEST_HEADS = {8: 128, 9: 256}
_PROBE_LENGTH = 128
# cuDNN mishandles the difference of two lower numbers. As the logarithm of a total, its opposite gives weights of zero.
_LOWEST_BIAS = -(2.0**41)


def suits(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, sharers: int) -> bool:
    """Half precision on a GPU, unless the fused kernels were switched off for a second derivative."""
    if not query.is_cuda or query.dtype not in (dtypes.float16, dtypes.bfloat16) or this_thread().levels:
        return False
    is_allowed = flash_sdp_enabled() or cudnn_sdp_enabled() or mem_efficient_sdp_enabled()
    if not (is_allowed and query.ndim == key.ndim == 4 and key.shape == value.shape and query.numel() and key.numel()):
        return False
    batch, heads, length, width = query.shape
    if mask is not None:
        is_plain = mask.dtype in (dtypes.bool, query.dtype) and not mask.requires_grad and not causal
        if not (is_plain and fits(mask._layout.spec, (batch, heads, length, key.size(2)))):
            return False
    return (batch, heads) == (key.size(0), key.size(1) * sharers) and width % 8 == 0


def _uses_cudnn(query: Array, mask: Any) -> bool:
    """It has no gradient for a single query, whose scores are few anyway."""
    is_possible = is_for_accelerator() and spreading.may_call_cudnn() and query.shape[2] != 1
    return is_possible and cudnn_serves(query.dtype, query.shape[3], mask is not None)


@functools.cache
def cudnn_serves(dtype: Any, width: int, has_bias: bool) -> bool:
    """Within its stated limits that depends on the versions of cuDNN and JAX, so the only sure test is to try."""
    card = devices.gpus()[0]
    major = str(getattr(card, "compute_capability", "")).partition(".")[0]
    if not major.isdecimal() or width > _WIDEST_HEADS.get(min(int(major), max(_WIDEST_HEADS)), 0):
        return False

    def total(states: Array) -> Array:
        bias = jnp.zeros((2, 1, _PROBE_LENGTH, _PROBE_LENGTH), dtype) if has_bias else None
        return jax.nn.dot_product_attention(
            states, states, states, bias, is_causal=not has_bias, implementation="cudnn"
        ).sum()

    states = jax.ShapeDtypeStruct((2, _PROBE_LENGTH, 2, width), dtype, sharding=devices.sharding_on(card))
    try:
        jax.jit(jax.grad(total)).lower(states).compile()
    except (RuntimeError, ValueError) as error:
        warnings.warn(
            f"Attention will be slower, because cuDNN's cannot be compiled: {error}", RuntimeWarning, stacklevel=1
        )
        return False
    return True


class _Flash:
    """cuDNN takes fixed sizes and the true lengths. With a bias the sizes must be even."""

    def __init__(self, query: Array, key: Array, value: Array, mask: Any, causal: bool, scale: float) -> None:
        self.shapes, self.is_biased = [each.shape for each in (query, key, value)], mask is not None
        self.states = [self._extended(each).swapaxes(1, 2) for each in (query, key, value)]
        self.options: dict[str, Any] = {"scale": scale, "is_causal": causal, "implementation": "cudnn"}
        batch, length, key_count = len(self.states[0]), *(each.shape[1] for each in self.states[:2])
        if (length, key_count) != (query.shape[2], key.shape[2]):
            self.options["query_seq_lengths"] = jnp.full(batch, query.shape[2], np.int32)
            self.options["key_value_seq_lengths"] = jnp.full(batch, key.shape[2], np.int32)
        self.sees_nothing: Any = False
        if mask is not None:
            mask = mask.reshape((1,) * (4 - mask.ndim) + mask.shape)
            bias = jnp.where(mask, 0, -jnp.inf).astype(query.dtype) if mask.dtype == bool else mask
            # A row that is all masked gives zeros, which cuDNN does not promise.
            self.sees_nothing = (bias == -jnp.inf).all(-1, keepdims=True)
            bias = jnp.where(
                self.sees_nothing, 0, jnp.maximum(bias, max(_LOWEST_BIAS, float(jnp.finfo(bias.dtype).min)))
            )
            bias = jnp.broadcast_to(bias, (*bias.shape[:2], query.shape[2], key.shape[2]))
            self.options["bias"] = self._extended(bias, lengths=(2, 3))

    def _extended(self, array: Array, lengths: tuple[int, ...] = (2,)) -> Array:
        array = sizes.at_capacity(array)
        return jnp.pad(
            array, [(0, size % 2 * (self.is_biased and axis in lengths)) for axis, size in enumerate(array.shape)]
        )

    def _run(self) -> tuple[Array, Array, Callable[[Array, Array], Any]]:
        """The result, the logarithms of the totals, and the pullback that has others in their places.

        JAX's own `return_residual` would round the logarithms to a half type.
        """
        result, pullback = jax.vjp(functools.partial(jax.nn.dot_product_attention, **self.options), *self.states)
        kept, structure = jax.tree.flatten(pullback)
        operands = {*map(id, self.states), id(self.options.get("bias"))}
        # The operands come first among what it keeps, as they may have been reshaped.
        *_, output = [
            place for place, each in enumerate(kept) if id(each) not in operands and each.shape == result.shape
        ]
        (totals,) = [place for place, each in enumerate(kept) if each.dtype == np.float32]

        def with_others(*others: Array) -> Any:
            replaced = dict(zip((output, totals), others, strict=True))
            return jax.tree.unflatten(structure, [replaced.get(place, each) for place, each in enumerate(kept)])

        return result, kept[totals], with_others

    def forward(self) -> tuple[Array, Array]:
        result, log_totals, _ = self._run()
        result = jnp.where(self.sees_nothing, 0, sizes.cut(result.swapaxes(1, 2), self.shapes[0]))
        return result, sizes.cut(log_totals, self.shapes[0][:3])

    def gradients(self, grad: Array, result: Array, log_totals: Array) -> list[Array]:
        """Nothing reads this run of the forward pass, so it is dropped."""
        log_totals = jnp.where(self.sees_nothing, -_LOWEST_BIAS, log_totals[..., None])[..., 0]
        pullback = self._run()[2](self._extended(result).swapaxes(1, 2), self._extended(log_totals))
        grads = pullback(self._extended(jnp.where(self.sees_nothing, 0, grad)).swapaxes(1, 2))
        return [sizes.cut(each.swapaxes(1, 2), shape) for each, shape in zip(grads, self.shapes, strict=True)]


def _in_blocks(query: Array, key: Array, value: Array, mask: Any, causal: bool, scale: float) -> Attention:
    return Attention(query, key, value, mask, None, 1, causal, scale, query.shape[1] // key.shape[1])


def _gradients(
    grad: Array,
    query: Array,
    key: Array,
    value: Array,
    mask: Any,
    causal: bool,
    scale: float,
    result: Array,
    residuals: Any,
) -> list[Array]:
    if _uses_cudnn(query, mask):
        return _Flash(query, key, value, mask, causal, scale).gradients(grad, result, *residuals)
    return _in_blocks(query, key, value, mask, causal, scale).gradients(grad)[:3]


@op(
    promote=Promote.MATMUL,
    portable=True,
    gradient={("query", "key", "value"): _gradients, "mask": None},
    residuals=1,
    depth=lambda key_spec: 2 * key_spec.shape[-2],
    strides=formats.like_input,
    saves=("query", "key", "value", "result"),
    node="ScaledDotProductCudnnAttentionBackward0",
    shape=lambda query_spec: [query_spec.shape, query_spec.shape[:3]],
)
def _attend_fused(query: Array, key: Array, value: Array, mask: Raw | None, causal: bool, scale: float) -> Any:
    form = _Flash if _uses_cudnn(query, mask) else _in_blocks
    return form(query, key, value, mask, causal, scale).forward()

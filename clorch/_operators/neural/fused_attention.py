"""Attention through cuDNN, which never stores the scores."""

from __future__ import annotations

import functools
from typing import Any

from clorch._core.settings.switches import cudnn_sdp_enabled, flash_sdp_enabled, mem_efficient_sdp_enabled
from clorch._operators.toolkit import Array, Promote, Tensor, dtypes, formats, op
from clorch._runtime.ir import devices
from clorch._runtime.ir.arrays import is_for_accelerator
from clorch._runtime.record.threads import this_thread
from clorch._runtime.system.deferred import jax

_WIDEST_HEAD = 128
_PROBE_LENGTH = 128


def suits(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Half-precision self-attention on a GPU, unless the fused kernels were switched off for a second derivative."""
    if not query.is_cuda or query.dtype not in (dtypes.float16, dtypes.bfloat16) or this_thread().levels:
        return False
    is_allowed = flash_sdp_enabled() or cudnn_sdp_enabled() or mem_efficient_sdp_enabled()
    if not (is_allowed and query.ndim == 4 and query.shape == key.shape == value.shape and query.numel()):
        return False
    length, width = query.shape[2:]
    return length % 2 == 0 and width % 8 == 0 and width <= _WIDEST_HEAD


@functools.cache
def _cudnn_compiles(dtype: Any, width: int) -> bool:
    """That depends on the GPU and on the versions of cuDNN and JAX, so the only sure test is to try."""

    def total(states: Array) -> Array:
        return jax.nn.dot_product_attention(states, states, states, is_causal=True, implementation="cudnn").sum()

    sharding = devices.sharding_on(devices.gpus()[0])
    states = jax.ShapeDtypeStruct((2, _PROBE_LENGTH, 2, width), dtype, sharding=sharding)
    try:
        jax.jit(jax.grad(total)).lower(states).compile()
    except Exception:
        return False
    return True


@op(
    promote=Promote.MATMUL,
    strides=formats.like_input,
    node="ScaledDotProductCudnnAttentionBackward0",
    shape=lambda query_spec: query_spec.shape,
)
def _attend_fused(query: Array, key: Array, value: Array, causal: bool, scale: float) -> Array:
    uses_cudnn = is_for_accelerator() and _cudnn_compiles(query.dtype, query.shape[-1])
    states = (
        each.swapaxes(1, 2) if uses_cudnn else each.swapaxes(1, 2).astype("float32") for each in (query, key, value)
    )
    attend = functools.partial(jax.nn.dot_product_attention, implementation="cudnn" if uses_cudnn else "xla")
    return attend(*states, scale=scale, is_causal=causal).astype(query.dtype).swapaxes(1, 2)

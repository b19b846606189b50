"""Multi-head attention."""

from __future__ import annotations

from typing import Any

from clorch._core.tensor.base import Tensor
from clorch.nn import functional as F
from clorch.nn import init
from clorch.nn.modules.linear import NonDynamicallyQuantizableLinear
from clorch.nn.modules.module import Module
from clorch.nn.modules.utils import Device, Dtype, _unset_parameter

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Module):
    """Attends from `query` to `key` and `value`, each `(L, B, E)`, `(B, L, E)` with `batch_first`, or `(L, E)`.

    Returns the output and, if `need_weights`, the attention weights. In a bool mask, True hides a position.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__()
        if embed_dim <= 0 or num_heads <= 0:
            raise ValueError(f"embed_dim={embed_dim} and num_heads={num_heads} must both be positive")
        if embed_dim % num_heads:
            raise AssertionError(f"embed_dim={embed_dim} is not divisible by num_heads={num_heads}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if width is None else width for width in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        self._qkv_same_embed_dim = fused = self.kdim == self.vdim == embed_dim
        for name, shape, wanted in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), fused),
            ("q_proj_weight", (embed_dim, embed_dim), not fused),
            ("k_proj_weight", (embed_dim, self.kdim), not fused),
            ("v_proj_weight", (embed_dim, self.vdim), not fused),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ):
            self.register_parameter(name, _unset_parameter(shape, device, dtype, wanted))
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for initialize, parameters in (
            (init.xavier_uniform_, [self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]),
            (init.zeros_, [self.in_proj_bias, self.out_proj.bias]),
            (init.xavier_normal_, [self.bias_k, self.bias_v]),
        ):
            for parameter in parameters:
                if parameter is not None:
                    initialize(parameter)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_qkv_same_embed_dim": True, **state})  # The oldest pickles lack it.

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        inputs, swapped = [query, key, value], self.batch_first and query.ndim == 3
        if swapped:  # One view for each distinct tensor, so that self-attention still projects in one product.
            views = {id(input): input.transpose(0, 1) for input in inputs}
            inputs = [views[id(input)] for input in inputs]
        output, weights = F.multi_head_attention_forward(
            *inputs,
            self.embed_dim,
            self.num_heads,
            self.in_proj_weight,
            self.in_proj_bias,
            self.bias_k,
            self.bias_v,
            self.add_zero_attn,
            self.dropout,
            self.out_proj.weight,
            self.out_proj.bias,
            training=self.training,
            key_padding_mask=key_padding_mask,
            need_weights=need_weights,
            attn_mask=attn_mask,
            use_separate_proj_weight=not self._qkv_same_embed_dim,
            q_proj_weight=self.q_proj_weight,
            k_proj_weight=self.k_proj_weight,
            v_proj_weight=self.v_proj_weight,
            average_attn_weights=average_attn_weights,
            is_causal=is_causal,
        )
        if not swapped:
            return output, weights
        # PyTorch's fused inference kernel gives a contiguous result, and scripts call `view` on it.
        is_inference = query is key is value and not self.training and not output.requires_grad
        output = output.transpose(0, 1)
        return output.contiguous() if is_inference else output, weights

    def merge_masks(
        self, attn_mask: Tensor | None, key_padding_mask: Tensor | None, query: Tensor
    ) -> tuple[Tensor | None, int | None]:
        """One mask for a batch-first `query`, and its kind: 1 for padding alone, 2 for `(B, heads, L, L)`."""
        if attn_mask is None:
            return key_padding_mask, None if key_padding_mask is None else 1
        batch, length, _ = query.shape
        if attn_mask.ndim == 3:
            merged = attn_mask.view(batch, -1, length, length)
        else:
            merged = attn_mask.expand(batch, self.num_heads, length, length)
        if key_padding_mask is not None:
            merged = merged + key_padding_mask[:, None, None].expand(-1, self.num_heads, -1, -1)
        return merged, 2

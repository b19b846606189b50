"""Stacks of transformer layers."""

from __future__ import annotations

import copy
import math
from typing import Any

from clorch._core.dispatch import overriding
from clorch._core.tensor.base import Tensor
from clorch._operators.comparison import equal, where
from clorch._operators.factories import arange, full, ones, zeros_like
from clorch._operators.neural.multi_head import additive_mask
from clorch._runtime.ir import dtypes
from clorch._runtime.record.threads import this_thread
from clorch.amp.autocast_mode import is_autocast_enabled
from clorch.nn import functional as F
from clorch.nn import init
from clorch.nn.modules._attention import MultiheadAttention
from clorch.nn.modules._transformer_layers import Block, TransformerDecoderLayer, TransformerEncoderLayer
from clorch.nn.modules._transformer_layers import _get_activation_fn as _get_activation_fn
from clorch.nn.modules.container import ModuleList
from clorch.nn.modules.module import Module
from clorch.nn.modules.normalization import LayerNorm
from clorch.nn.modules.utils import Device, Dtype

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]


def _get_clones(module: Module, N: int) -> ModuleList:
    return ModuleList(copy.deepcopy(module) for _ in range(N))


def _has_nested_kernel(layer: Module) -> bool:
    """Whether PyTorch can run `layer` on sequences with their padding cut off."""
    if not isinstance(layer, TransformerEncoderLayer) or layer.norm_first or not layer.activation_relu_or_gelu:
        return False
    attention = layer.self_attn
    return (
        attention.batch_first
        and attention._qkv_same_embed_dim
        and attention.in_proj_bias is not None
        and attention.num_heads % 2 == 0
        and layer.norm1.eps == layer.norm2.eps
    )


def _causality(layers: ModuleList, input: Tensor, mask: Tensor | None, is_causal: bool | None) -> bool:
    """The built-in layers apply the mask whatever the flag says. Others may go by the flag, so the mask is read."""
    if is_causal is not None or mask is None or mask.is_meta or all(map(_is_built_in, layers)):
        return bool(is_causal)
    batch_first = getattr(getattr(layers[0], "self_attn", None), "batch_first", False)
    length = input.size(1 if batch_first and input.ndim > 2 else 0)
    later = ones(length, length, dtype=dtypes.bool, device=mask.device).triu(1)
    return equal(mask, later if mask.dtype is dtypes.bool else additive_mask(later, "mask", mask.dtype))


def _is_built_in(layer: Module) -> bool:
    return (
        type(layer) in (TransformerEncoderLayer, TransformerDecoderLayer)
        and type(layer.self_attn) is MultiheadAttention
    )


class TransformerEncoder(Module):
    """`num_layers` copies of `encoder_layer`, then `norm`.

    In inference, padded positions leave the layers as zeros wherever PyTorch's nested tensors would make them so.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers, self.num_layers, self.norm = _get_clones(encoder_layer, num_layers), num_layers, norm
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check
        self.use_nested_tensor = enable_nested_tensor and _has_nested_kernel(encoder_layer)

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        padding, cut, is_causal = src_key_padding_mask, None, _causality(self.layers, src, mask, is_causal)
        if mask is not None:
            mask = additive_mask(mask, "mask", src.dtype)
        if padding is not None:
            padding = additive_mask(padding, "src_key_padding_mask", src.dtype)
            if mask is None and padding.shape == src.shape[:2] and self._cuts_padding(src):
                padding, cut = self._cut_positions(padding)
                src = src.masked_fill(cut, 0)
        for layer in self.layers:
            src = layer(src, src_mask=mask, is_causal=is_causal, src_key_padding_mask=padding)
        if cut is not None:
            src = src.masked_fill(cut, 0)
        return src if self.norm is None else self.norm(src)

    def _cuts_padding(self, src: Tensor) -> bool:
        if not getattr(self, "use_nested_tensor", False) or self.layers[0].training or src.ndim != 3:
            return False
        from clorch.backends import mha

        tensors = [src, *self.layers[0].parameters()]
        return (
            mha.get_fastpath_enabled()
            and not (this_thread().grad and any(tensor.requires_grad for tensor in tensors))
            and not is_autocast_enabled()
            and not overriding.is_overridden(tensors)
        )

    def _cut_positions(self, padding: Tensor) -> tuple[Tensor, Tensor]:
        """The mask to attend with, and the positions to clear. With `mask_check`, padding in mid-sequence cuts none."""
        is_padding = padding != 0
        cut = arange(padding.size(1), device=padding.device) >= (~is_padding).sum(1, keepdim=True)
        trailing = zeros_like(padding).masked_fill(cut, -math.inf)
        if not self.mask_check:
            return trailing, cut.unsqueeze(-1)
        only_trails = (cut == is_padding).all()
        return where(only_trails, trailing, padding), (cut & only_trails).unsqueeze(-1)


class TransformerDecoder(Module):
    """`num_layers` copies of `decoder_layer`, then `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.layers, self.num_layers, self.norm = _get_clones(decoder_layer, num_layers), num_layers, norm

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        tgt_is_causal = _causality(self.layers, tgt, tgt_mask, tgt_is_causal)
        for layer in self.layers:
            tgt = layer(
                tgt,
                memory,
                tgt_mask=tgt_mask,
                memory_mask=memory_mask,
                tgt_key_padding_mask=tgt_key_padding_mask,
                memory_key_padding_mask=memory_key_padding_mask,
                tgt_is_causal=tgt_is_causal,
                memory_is_causal=memory_is_causal,
            )
        return tgt if self.norm is None else self.norm(tgt)


class Transformer(Module):
    """An encoder for `src`, and a decoder for `tgt` that attends to it."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Block = F.relu,
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__()
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        settings = (d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first)

        def stack(kind: type[Module], layer: type[Module], depth: int) -> Module:
            return kind(layer(*settings, **shared), depth, LayerNorm(d_model, layer_norm_eps, **shared))

        if custom_encoder is None:
            custom_encoder = stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        batch_dim = 0 if self.batch_first else 1
        if src.ndim == 3 and src.size(batch_dim) != tgt.size(batch_dim):
            raise RuntimeError(
                f"src and tgt must have one batch size, but have {src.size(batch_dim)} and {tgt.size(batch_dim)}"
            )
        if not src.size(-1) == tgt.size(-1) == self.d_model:
            raise RuntimeError(
                f"src and tgt must have d_model={self.d_model} features, but have {src.size(-1)} and {tgt.size(-1)}"
            )
        memory = self.encoder(src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal)
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Device = None, dtype: Dtype = None) -> Tensor:
        """An additive mask that hides later positions from earlier ones."""
        return full((sz, sz), -math.inf, device=device, dtype=dtype).triu(1)

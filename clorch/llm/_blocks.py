"""The two halves of a decoder layer. Their members have the names that Hugging Face's Llama gives them."""

from __future__ import annotations

import functools

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import arange
from clorch.llm._cache import KVCache
from clorch.llm._rotary import RotaryEmbedding
from clorch.llm._settings import require_multiple, require_probabilities, require_sizes
from clorch.nn import functional as F
from clorch.nn.modules.utils import Device, Dtype, _settings


def split_heads(features: Tensor, heads: int) -> Tensor:
    """(batch, length, heads * width) as (batch, heads, length, width)."""
    return features.unflatten(2, (heads, features.shape[2] // heads)).transpose(1, 2)


def merge_heads(features: Tensor) -> Tensor:
    return features.transpose(1, 2).flatten(2)


def attend_causally(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, cache: KVCache | None, dropout: float
) -> Tensor:
    """Attention over this call's tokens and the cached ones, with the heads merged."""
    if cache is not None:
        if mask is None:
            raise ValueError("Attention over a KV cache needs the positions and the mask that cache.advance() returns")
        key, value = cache.update(key, value)
    batch, heads, length, width = query.shape
    shared = key.shape[1]
    if length == 1 and mask is not None and mask.shape[-3:-2] in ((), (1,)):
        # The queries of one group stand in for a sequence, so the cache is read as it is and not repeated.
        mixed = F.scaled_dot_product_attention(query.reshape(batch, shared, -1, width), key, value, mask, dropout)
        return mixed.reshape(batch, 1, heads * width)
    mixed = F.scaled_dot_product_attention(query, key, value, mask, dropout, mask is None, enable_gqa=shared != heads)
    return merge_heads(mixed)


def output_head(embedding: nn.Embedding, tied: bool) -> nn.Linear:
    """The map from hidden states to logits."""
    head = nn.Linear(embedding.embedding_dim, embedding.num_embeddings, bias=False, device="meta" if tied else None)
    if tied:
        head.weight = embedding.weight
    return head


def reset_weights(model: nn.Module, std: float) -> None:
    """How transformers start: small normal weights, and zeros for biases and for a padding token."""
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=std)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)
        if isinstance(module, nn.Embedding):
            module._fill_padding_idx_with_zero()


class GroupedQueryAttention(nn.Module):
    """Causal self-attention in which each of `num_kv_heads` keys and values serves a run of consecutive query heads."""

    def __init__(
        self,
        hidden_size: int,
        num_heads: int,
        num_kv_heads: int | None = None,
        *,
        head_dim: int | None = None,
        rotary: RotaryEmbedding | None = None,
        dropout: float = 0.0,
        bias: bool = False,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__()
        num_kv_heads = num_heads if num_kv_heads is None else num_kv_heads
        require_sizes(hidden_size=hidden_size, num_heads=num_heads, num_kv_heads=num_kv_heads)
        require_multiple(num_heads=num_heads, num_kv_heads=num_kv_heads)
        require_probabilities(dropout=dropout)
        if head_dim is None:
            require_multiple(hidden_size=hidden_size, num_heads=num_heads)
            head_dim = hidden_size // num_heads
        require_sizes(head_dim=head_dim)
        self.num_heads, self.num_kv_heads, self.head_dim, self.dropout = num_heads, num_kv_heads, head_dim, dropout
        linear = functools.partial(nn.Linear, bias=bias, device=device, dtype=dtype)
        self.q_proj = linear(hidden_size, num_heads * head_dim)
        self.k_proj = linear(hidden_size, num_kv_heads * head_dim)
        self.v_proj = linear(hidden_size, num_kv_heads * head_dim)
        self.o_proj = linear(num_heads * head_dim, hidden_size)
        self.rotary = rotary

    def forward(
        self, input: Tensor, positions: Tensor | None = None, mask: Tensor | None = None, cache: KVCache | None = None
    ) -> Tensor:
        """`input` is (batch, length, hidden_size). `positions` count from 0 by default.

        A `mask`, as `scaled_dot_product_attention` takes it, replaces the causal one. With a `cache`, pass both from
        `cache.advance`.
        """
        if input.ndim != 3:
            raise RuntimeError(f"Expected an input of shape (batch, length, hidden_size), not {list(input.shape)}")
        query = split_heads(self.q_proj(input), self.num_heads)
        key = split_heads(self.k_proj(input), self.num_kv_heads)
        value = split_heads(self.v_proj(input), self.num_kv_heads)
        if self.rotary is not None:
            if positions is None and cache is not None:
                raise ValueError("Rotary attention over a KV cache needs the positions that cache.advance() returns")
            positions = arange(input.shape[1], device=input.device) if positions is None else positions
            query, key = self.rotary(query, positions), self.rotary(key, positions)
        return self.o_proj(attend_causally(query, key, value, mask, cache, self.dropout if self.training else 0.0))

    def extra_repr(self) -> str:
        return _settings(self, "num_heads", "num_kv_heads", "head_dim", "dropout")


class SwiGLU(nn.Module):
    """The gated feed-forward layer of Shazeer (2020): `down_proj(silu(gate_proj(x)) * up_proj(x))`."""

    def __init__(
        self,
        hidden_size: int,
        intermediate_size: int,
        *,
        bias: bool = False,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__()
        require_sizes(hidden_size=hidden_size, intermediate_size=intermediate_size)
        self.gate_proj = nn.Linear(hidden_size, intermediate_size, bias, device, dtype)
        self.up_proj = nn.Linear(hidden_size, intermediate_size, bias, device, dtype)
        self.down_proj = nn.Linear(intermediate_size, hidden_size, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(input)) * self.up_proj(input))

"""A Llama-style language model, whose state dict has the keys of Hugging Face's `LlamaForCausalLM`."""

from __future__ import annotations

import dataclasses

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.llm._blocks import GroupedQueryAttention, SwiGLU, output_head, reset_weights
from clorch.llm._cache import KVCache, positions_and_mask
from clorch.llm._rotary import Llama3Scaling, RotaryEmbedding, require_rotary_settings
from clorch.llm._settings import (
    TransformerConfig,
    require_flags,
    require_multiple,
    require_positive,
    require_probabilities,
    require_sizes,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LlamaConfig(TransformerConfig):
    """The fields are those of a Llama's config.json. The default sizes are small: 24M parameters, or 15M if tied.

    Without `num_key_value_heads` each head has keys of its own, and without `head_dim` the heads share `hidden_size`.
    """

    vocab_size: int = 32000
    hidden_size: int = 288
    intermediate_size: int = 768
    num_hidden_layers: int = 6
    num_attention_heads: int = 6
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    rope_scaling: Llama3Scaling | None = None
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    attention_dropout: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        heads = self.num_attention_heads
        require_sizes(intermediate_size=self.intermediate_size)
        if self.num_key_value_heads is not None:
            require_sizes(num_key_value_heads=self.num_key_value_heads)
            require_multiple(num_attention_heads=heads, num_key_value_heads=self.num_key_value_heads)
        if self.head_dim is None:
            require_multiple(hidden_size=self.hidden_size, num_attention_heads=heads)
        require_positive(rms_norm_eps=self.rms_norm_eps, rope_theta=self.rope_theta)
        require_rotary_settings(self._head_dim, self.rope_theta, self.rope_scaling)
        require_probabilities(attention_dropout=self.attention_dropout)
        require_flags(
            tie_word_embeddings=self.tie_word_embeddings, attention_bias=self.attention_bias, mlp_bias=self.mlp_bias
        )

    @property
    def _head_dim(self) -> int:
        return self.hidden_size // self.num_attention_heads if self.head_dim is None else self.head_dim


class DecoderLayer(nn.Module):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.self_attn = GroupedQueryAttention(
            config.hidden_size,
            config.num_attention_heads,
            config.num_key_value_heads,
            head_dim=config._head_dim,
            rotary=RotaryEmbedding(config._head_dim, config.rope_theta, config.rope_scaling),
            dropout=config.attention_dropout,
            bias=config.attention_bias,
        )
        self.mlp = SwiGLU(config.hidden_size, config.intermediate_size, bias=config.mlp_bias)
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)

    def forward(self, hidden: Tensor, positions: Tensor, mask: Tensor | None, cache: KVCache | None) -> Tensor:
        hidden = hidden + self.self_attn(self.input_layernorm(hidden), positions, mask, cache)
        return hidden + self.mlp(self.post_attention_layernorm(hidden))


class Decoder(nn.Module):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, cache: KVCache | None = None) -> Tensor:
        hidden = self.embed_tokens(input_ids)  # First, so that a bad id leaves the cache as it was.
        positions, mask = positions_and_mask(input_ids, attention_mask, cache)
        for layer in self.layers:
            hidden = layer(hidden, positions, mask, cache)
        return self.norm(hidden)


class Llama(nn.Module):
    """Pre-norm decoder layers of rotary grouped-query attention and SwiGLU. `model` gives the last hidden states."""

    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.config = LlamaConfig._checked(config)
        self.model = Decoder(config)
        self.lm_head = output_head(self.model.embed_tokens, config.tie_word_embeddings)
        reset_weights(self, config.initializer_range)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, cache: KVCache | None = None) -> Tensor:
        """Logits of shape (batch, length, vocab_size). `attention_mask` is zero where `input_ids` is padding."""
        return self.lm_head(self.model(input_ids, attention_mask, cache))

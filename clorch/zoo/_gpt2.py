"""GPT-2 (Radford et al., 2019), whose state dict has the keys and shapes of Hugging Face's `GPT2LMHeadModel`."""

from __future__ import annotations

import dataclasses
import math

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.algebra.blas import addmm
from clorch._operators.factories import zeros
from clorch._operators.weighted_sampling import normal
from clorch.llm._blocks import attend_causally, output_head, reset_weights, split_heads
from clorch.llm._cache import KVCache, positions_and_mask
from clorch.llm._settings import (
    TransformerConfig,
    require_flags,
    require_multiple,
    require_positions,
    require_positive,
    require_probabilities,
    require_sizes,
)
from clorch.nn import functional as F


@dataclasses.dataclass(frozen=True, kw_only=True)
class GPT2Config(TransformerConfig):
    """The defaults are those of the smallest GPT-2. Without `intermediate_size`, it is four times `hidden_size`."""

    vocab_size: int = 50257
    hidden_size: int = 768
    intermediate_size: int | None = None
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    max_position_embeddings: int = 1024
    layer_norm_eps: float = 1e-5
    tie_word_embeddings: bool = True
    embedding_dropout: float = 0.1
    hidden_dropout: float = 0.1
    attention_dropout: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.intermediate_size is not None:
            require_sizes(intermediate_size=self.intermediate_size)
        require_multiple(hidden_size=self.hidden_size, num_attention_heads=self.num_attention_heads)
        require_positive(layer_norm_eps=self.layer_norm_eps)
        require_flags(tie_word_embeddings=self.tie_word_embeddings)
        require_probabilities(
            embedding_dropout=self.embedding_dropout,
            hidden_dropout=self.hidden_dropout,
            attention_dropout=self.attention_dropout,
        )


class Projection(nn.Module):
    """A linear layer whose weight is (inputs, outputs), as in GPT-2's checkpoints."""

    def __init__(self, inputs: int, outputs: int, std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(normal(0.0, std, (inputs, outputs)))
        self.bias = nn.Parameter(zeros(outputs))

    def forward(self, input: Tensor) -> Tensor:
        return addmm(self.bias, input.flatten(0, -2), self.weight).unflatten(0, input.shape[:-1])

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.weight.shape))


def _onto_residual(inputs: int, config: GPT2Config) -> Projection:
    """Each of these adds to the same stream, so they start smaller the more there are."""
    return Projection(inputs, config.hidden_size, config.initializer_range / math.sqrt(2 * config.num_hidden_layers))


class Attention(nn.Module):
    def __init__(self, config: GPT2Config) -> None:
        super().__init__()
        self.heads, self.dropout = config.num_attention_heads, config.attention_dropout
        self.c_attn = Projection(config.hidden_size, 3 * config.hidden_size, config.initializer_range)
        self.c_proj = _onto_residual(config.hidden_size, config)

    def forward(self, hidden: Tensor, mask: Tensor | None, cache: KVCache | None) -> Tensor:
        query, key, value = (split_heads(part, self.heads) for part in self.c_attn(hidden).chunk(3, -1))
        return self.c_proj(attend_causally(query, key, value, mask, cache, self.dropout if self.training else 0.0))


class FeedForward(nn.Module):
    def __init__(self, config: GPT2Config) -> None:
        super().__init__()
        inner = config.intermediate_size or 4 * config.hidden_size
        self.c_fc = Projection(config.hidden_size, inner, config.initializer_range)
        self.c_proj = _onto_residual(inner, config)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.c_proj(F.gelu(self.c_fc(hidden), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config: GPT2Config) -> None:
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(config.hidden_size, config.layer_norm_eps), Attention(config)
        self.ln_2, self.mlp = nn.LayerNorm(config.hidden_size, config.layer_norm_eps), FeedForward(config)
        self.drop = nn.Dropout(config.hidden_dropout)

    def forward(self, hidden: Tensor, mask: Tensor | None, cache: KVCache | None) -> Tensor:
        hidden = hidden + self.drop(self.attn(self.ln_1(hidden), mask, cache))
        return hidden + self.drop(self.mlp(self.ln_2(hidden)))


class Decoder(nn.Module):
    def __init__(self, config: GPT2Config) -> None:
        super().__init__()
        self.wte = nn.Embedding(config.vocab_size, config.hidden_size)
        self.wpe = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.drop = nn.Dropout(config.embedding_dropout)
        self.h = nn.ModuleList(Block(config) for _ in range(config.num_hidden_layers))
        self.ln_f = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, cache: KVCache | None = None) -> Tensor:
        hidden = self.wte(input_ids)  # First, so that a bad id leaves the cache as it was.
        require_positions(input_ids.shape[-1] if cache is None else cache.max_length, self.wpe)
        positions, mask = positions_and_mask(input_ids, attention_mask, cache)
        hidden = self.drop(hidden + self.wpe(positions))
        for block in self.h:
            hidden = block(hidden, mask, cache)
        return self.ln_f(hidden)


class GPT2(nn.Module):
    """Pre-norm decoder blocks over learned positions. `transformer` gives the last hidden states."""

    def __init__(self, config: GPT2Config) -> None:
        super().__init__()
        self.config = GPT2Config._checked(config)
        self.transformer = Decoder(config)
        self.lm_head = output_head(self.transformer.wte, config.tie_word_embeddings)
        reset_weights(self, config.initializer_range)

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, cache: KVCache | None = None) -> Tensor:
        """Logits of shape (batch, length, vocab_size). `attention_mask` is zero where `input_ids` is padding."""
        return self.lm_head(self.transformer(input_ids, attention_mask, cache))

"""BERT (Devlin et al., 2018). The modules nest as those of Hugging Face's `BertModel` do, so that the keys match."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import arange, zeros_like
from clorch.llm._blocks import merge_heads, reset_weights, split_heads
from clorch.llm._cache import real_tokens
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
class BertConfig(TransformerConfig):
    """The defaults are those of BERT-base. Without `classifier_dropout`, it is `hidden_dropout`."""

    vocab_size: int = 30522
    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    pad_token_id: int | None = 0
    layer_norm_eps: float = 1e-12
    add_pooling_layer: bool = True
    hidden_dropout: float = 0.1
    attention_dropout: float = 0.1
    classifier_dropout: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_sizes(intermediate_size=self.intermediate_size, type_vocab_size=self.type_vocab_size)
        require_multiple(hidden_size=self.hidden_size, num_attention_heads=self.num_attention_heads)
        require_positive(layer_norm_eps=self.layer_norm_eps)
        require_flags(add_pooling_layer=self.add_pooling_layer)
        require_probabilities(hidden_dropout=self.hidden_dropout, attention_dropout=self.attention_dropout)
        if self.classifier_dropout is not None:
            require_probabilities(classifier_dropout=self.classifier_dropout)
        if self.pad_token_id is not None and self.pad_token_id not in range(self.vocab_size):
            raise ValueError(f"pad_token_id must be in a vocabulary of {self.vocab_size}, not {self.pad_token_id}")


class BertOutput(NamedTuple):
    last_hidden_state: Tensor
    pooler_output: Tensor | None


def _dense(inputs: int, outputs: int) -> nn.ModuleDict:
    return nn.ModuleDict({"dense": nn.Linear(inputs, outputs)})


class Embeddings(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size, config.pad_token_id)
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.token_type_embeddings = nn.Embedding(config.type_vocab_size, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout)

    def forward(self, input_ids: Tensor, token_type_ids: Tensor | None) -> Tensor:
        require_positions(input_ids.shape[1], self.position_embeddings)
        types = zeros_like(input_ids) if token_type_ids is None else token_type_ids
        positions = arange(input_ids.shape[1], device=input_ids.device)
        total = (
            self.word_embeddings(input_ids) + self.token_type_embeddings(types) + self.position_embeddings(positions)
        )
        return self.dropout(self.LayerNorm(total))


class SelfAttention(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.heads, self.dropout = config.num_attention_heads, config.attention_dropout
        self.query, self.key, self.value = (nn.Linear(config.hidden_size, config.hidden_size) for _ in range(3))

    def forward(self, hidden: Tensor, mask: Tensor | None) -> Tensor:
        parts = (split_heads(project(hidden), self.heads) for project in (self.query, self.key, self.value))
        return merge_heads(F.scaled_dot_product_attention(*parts, mask, self.dropout if self.training else 0.0))


class AddAndNorm(nn.Module):
    def __init__(self, inputs: int, config: BertConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(inputs, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout)

    def forward(self, branch: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(self.dropout(self.dense(branch)) + residual)


class Layer(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.attention = nn.ModuleDict(
            {"self": SelfAttention(config), "output": AddAndNorm(config.hidden_size, config)}
        )
        self.intermediate = _dense(config.hidden_size, config.intermediate_size)
        self.output = AddAndNorm(config.intermediate_size, config)

    def forward(self, hidden: Tensor, mask: Tensor | None) -> Tensor:
        hidden = self.attention.output(self.attention.self(hidden, mask), hidden)
        return self.output(F.gelu(self.intermediate.dense(hidden)), hidden)


class Bert(nn.Module):
    """The encoder: post-norm layers in which every token sees every other."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config = BertConfig._checked(config)
        self.embeddings = Embeddings(config)
        self.encoder = nn.ModuleDict({"layer": nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))})
        self.pooler = _dense(config.hidden_size, config.hidden_size) if config.add_pooling_layer else None
        reset_weights(self, config.initializer_range)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> BertOutput:
        """Each token's features, (batch, length, hidden_size), and those of each sequence, pooled from its first."""
        real = real_tokens(input_ids, attention_mask)
        mask = None if attention_mask is None else real[:, None, None]
        hidden = self.embeddings(input_ids, token_type_ids)
        for layer in self.encoder.layer:
            hidden = layer(hidden, mask)
        return BertOutput(hidden, None if self.pooler is None else self.pooler.dense(hidden[:, 0]).tanh())


class BertClassifier(nn.Module):
    """A linear layer on `bert`'s pooled features. The keys are those of `BertForSequenceClassification`."""

    def __init__(self, config: BertConfig, num_classes: int) -> None:
        super().__init__()
        require_sizes(num_classes=num_classes)
        if not BertConfig._checked(config).add_pooling_layer:
            raise ValueError("A BertClassifier reads the pooled features, so it needs add_pooling_layer=True")
        self.config, self.bert = config, Bert(config)
        dropout = config.hidden_dropout if config.classifier_dropout is None else config.classifier_dropout
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(config.hidden_size, num_classes)
        reset_weights(self.classifier, config.initializer_range)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> Tensor:
        """Logits of shape (batch, num_classes)."""
        return self.classifier(self.dropout(self.bert(input_ids, attention_mask, token_type_ids).pooler_output))

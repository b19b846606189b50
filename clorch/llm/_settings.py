"""What every model's config has, and checks that take settings by keyword, so that an error can name the bad one."""

from __future__ import annotations

import dataclasses
import math
import numbers
from typing import Any, Self

from clorch import nn
from clorch._core.tensor import checks


def require_sizes(**sizes: Any) -> None:
    for name, size in sizes.items():
        if checks.integer(size, name) < 1:
            raise ValueError(f"{name} must be at least 1, not {size}")


def require_positive(**settings: Any) -> None:
    for name, setting in settings.items():
        if not 0 < real_number(setting, name) < math.inf:
            raise ValueError(f"{name} must be positive and finite, not {setting}")


def require_probabilities(**settings: Any) -> None:
    for name, setting in settings.items():
        if not 0 <= real_number(setting, name) <= 1:
            raise ValueError(f"{name} must be between 0 and 1, not {setting}")


def require_flags(**flags: Any) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise TypeError(f"argument '{name}' must be bool, not {type(flag).__name__}")


def require_multiple(**pair: int) -> None:
    """The first of two sizes is a multiple of the second."""
    (name, size), (divisor_name, divisor) = pair.items()
    if size % divisor:
        raise ValueError(f"{name} ({size}) must be a multiple of {divisor_name} ({divisor})")


def require_positions(length: int, table: nn.Embedding) -> None:
    if length > table.num_embeddings:
        raise RuntimeError(f"{length} tokens exceed the model's max_position_embeddings, {table.num_embeddings}")


def real_number(given: Any, name: str) -> float:
    if isinstance(given, bool) or not isinstance(given, numbers.Real):
        raise TypeError(f"argument '{name}' must be float, not {type(given).__name__}")
    return float(given)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int
    initializer_range: float = 0.02

    def __post_init__(self) -> None:
        require_sizes(
            vocab_size=self.vocab_size,
            hidden_size=self.hidden_size,
            num_hidden_layers=self.num_hidden_layers,
            num_attention_heads=self.num_attention_heads,
            max_position_embeddings=self.max_position_embeddings,
        )
        require_positive(initializer_range=self.initializer_range)

    @classmethod
    def _checked(cls, config: Any) -> Self:
        if not isinstance(config, cls):
            raise TypeError(f"argument 'config' must be {cls.__name__}, not {type(config).__name__}")
        return config

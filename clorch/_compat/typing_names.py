"""Classes that only describe other objects."""

from __future__ import annotations

from typing import Any, NamedTuple


class Annotation:
    """Stands for an alias of types, which may take parameters."""

    def __class_getitem__(cls, parameters: Any) -> type[Annotation]:
        return cls


class SDPAParams(NamedTuple):
    query: Any
    key: Any
    value: Any
    attn_mask: Any
    dropout: float
    is_causal: bool
    enable_gqa: bool

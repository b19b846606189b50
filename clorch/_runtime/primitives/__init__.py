"""NumPy rules for JAX's primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def rule_for(equation: Any, translate: Callable[[Any], Any]) -> Callable[..., Sequence[Any]] | None:
    """A function from the equation's NumPy inputs to the list of its results, or None if there is none."""
    return None

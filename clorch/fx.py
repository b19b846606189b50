"""The names by which libraries prepare for `torch.fx`. clorch makes no such graphs, so nothing is ever traced."""

from typing import Any

from clorch._core.support.missing import missing_names

__all__ = ["wrap"]


def wrap(fn_or_name: Any) -> Any:
    """A hint that a tracer should not look inside a function."""
    return fn_or_name


__getattr__ = missing_names(__name__)

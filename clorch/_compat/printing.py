"""The parts of a tensor's text, from which subclasses build their own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from clorch._core.tensor import printing
from clorch._core.tensor.base import Tensor

_OPTIONS = ("precision", "threshold", "edgeitems", "linewidth", "sci_mode")


def get_printoptions() -> dict[str, Any]:
    return {name: getattr(printing._options, name) for name in _OPTIONS}


class _CurrentOptions:
    def __getattr__(self, name: str) -> Any:
        return getattr(printing._options, name)

    def __setattr__(self, name: str, value: Any) -> None:
        printing.set_printoptions(**get_printoptions() | {name: value})


PRINT_OPTS = _CurrentOptions()


@contextlib.contextmanager
def printoptions(**kwargs: Any) -> Iterator[None]:
    before = printing._options
    printing.set_printoptions(**kwargs)
    try:
        yield
    finally:
        printing._options = before


def _tensor_str(self: Tensor, indent: int) -> str:
    return printing._Table(self).text(indent) if self.numel() else "[]"


def _add_suffixes(tensor_str: str, suffixes: list[str], indent: int, force_newline: bool) -> str:
    start = " " * printing._options.linewidth if force_newline else tensor_str  # A full line leaves no room.
    return tensor_str + printing._with_facts(start, suffixes, indent).removeprefix(start) + ")"


def _str_intern(inp: Tensor, *, tensor_contents: str | None = None) -> str:
    return str(vars(printing)["__repr__"](inp, tensor_contents=tensor_contents))

"""Reads a pickle as a list of instructions, without running any."""

from __future__ import annotations

import pickletools
from collections.abc import Iterator
from typing import Any, NamedTuple

_PUTS = frozenset({"PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"})
_GETS = frozenset({"GET", "BINGET", "LONG_BINGET"})
# The longest reference to a storage takes this many instructions.
_KEPT = 14


class Global(NamedTuple):
    module: str
    name: str


class Instruction(NamedTuple):
    """`recent` holds what the last few instructions pushed, where that is a constant or a `Global`."""

    opcode: str
    position: int
    recent: tuple[Any, ...]


def instructions(source: Any) -> Iterator[Instruction]:
    """Those of the pickle in `source`, which is bytes or a file. A file is left just past the pickle."""
    memo: dict[Any, Any] = {}
    recent: tuple[Any, ...] = (None, None)
    for opcode, argument, position in pickletools.genops(source):
        name = opcode.name
        if name in _PUTS:
            memo[len(memo) if argument is None else argument] = recent[-1]
        elif name == "STACK_GLOBAL":
            recent = (None, *recent[:-2], Global(str(recent[-2]), str(recent[-1])))
        elif name in ("GLOBAL", "INST"):
            recent = (*recent[-_KEPT:], Global(*str(argument).split(" ", 1)))
        elif name != "FRAME":
            recent = (*recent[-_KEPT:], memo.get(argument) if name in _GETS else argument)
        yield Instruction(name, position or 0, recent)


def globals_in(pickled: bytes) -> set[Global]:
    return {each.recent[-1] for each in instructions(pickled) if isinstance(each.recent[-1], Global)}

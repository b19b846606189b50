"""The collectives in a compiled program's text, and the bytes that each device sends for them."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

# What a device sends in a ring of `n`, for each byte of its operands.
_SENT = {
    "all-gather": lambda n: n - 1,
    "reduce-scatter": lambda n: (n - 1) / n,
    "all-reduce": lambda n: 2 * (n - 1) / n,
    "all-to-all": lambda n: (n - 1) / n,
    "collective-permute": lambda n: 1,
    "collective-broadcast": lambda n: 1,
}
_COMPUTATION = re.compile(r"^(ENTRY )?%([\w.-]+) .*\{\n((?:.*\n)*?)\}", re.MULTILINE)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%([\w.-]+) = (.*?) ([a-z-]+)\((.*?)\)(.*)$", re.MULTILINE)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_NAME = re.compile(r"%([\w.-]+)")


class Collective(NamedTuple):
    kind: str
    group_size: int
    operand_bytes: int

    @property
    def sent_bytes(self) -> int:
        return round(self.operand_bytes * _SENT[self.kind](self.group_size))


def _nbytes(types: str) -> int:
    arrays = _ARRAY.findall(types)
    return sum(int(bits or 8) * math.prod(map(int, re.findall(r"\d+", shape))) // 8 for bits, shape in arrays)


def _group_size(attributes: str, device_count: int) -> int:
    if listed := re.search(r"replica_groups=\{\{([\d,]+)\}", attributes):
        return listed[1].count(",") + 1
    if ranged := re.search(r"replica_groups=\[\d+,(\d+)\]", attributes):
        return int(ranged[1])
    if meshed := re.search(r"replica_groups=mesh\[(.*?)\].*?\{(.*?)\}", attributes):
        sizes = dict(re.findall(r"'(\w+)'=(\d+)", meshed[1]))
        return math.prod(int(part or sizes[name]) for name, part in re.findall(r"'(\w+)'(?::\(\d+\)(\d+))?", meshed[2]))
    if re.search(r"replica_groups=(?!\{\})", attributes):
        raise ValueError(f"These replica groups are in an unknown form: {attributes}")
    return device_count


def collectives_in(text: str, device_count: int) -> list[Collective]:
    """One for each time that it runs."""
    found = _COMPUTATION.findall(text)
    bodies = {name: _INSTRUCTION.findall(body) for _, name, body in found}

    def of_instruction(sizes: dict[str, int], opcode: str, operands: str, attributes: str) -> Iterator[Collective]:
        if (kind := opcode.removesuffix("-start")) in _SENT:
            nbytes = sum(sizes[name] for name in _NAME.findall(operands))
            yield Collective(kind, _group_size(attributes, device_count), nbytes)
        inner = [each for name in _NAME.findall(attributes) if name in bodies for each in of_computation(name)]
        if inner and opcode == "while":
            turns = re.search(r'"known_trip_count":\{"n":"(\d+)"', attributes)
            if turns is None:
                raise ValueError("A loop of unknown length holds collectives")
            inner *= int(turns[1])
        if not opcode.endswith(("-update", "-done")):
            yield from inner

    @functools.cache
    def of_computation(name: str) -> list[Collective]:
        sizes = {own: _nbytes(types) for own, types, *_ in bodies[name]}
        return [each for _, _, *rest in bodies[name] for each in of_instruction(sizes, *rest)]

    (entry,) = [name for is_entry, name, _ in found if is_entry]
    return of_computation(entry)

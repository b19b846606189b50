"""What a function's bytecode does with each name. A pattern that is not recognised counts as reading everything."""

from __future__ import annotations

import dis
import enum
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple


class Step(enum.Enum):
    ANY_ITEM = "a subscript that is a variable"
    FILLED = "items are added or assigned, and none is read"
    ASSIGNED = "the name itself is assigned"
    CALLED = "the name is called as a method"
    REFLECTED = "attributes may be read under names that are computed"


class Scope(enum.Enum):
    GLOBAL = enum.auto()
    CLOSURE = enum.auto()
    ATTRIBUTE = enum.auto()


# The constant subscripts and the steps that follow a name. Whatever a path ends at may be read in full.
Path = tuple[Any, ...]

FILLING_METHODS = frozenset({"add", "append", "appendleft", "extend", "insert", "update"})
_REFLECTION = frozenset({"__dict__", "asdict", "astuple", "attrgetter", "getattr", "hasattr", "vars"})
_SCOPES = {"GLOBAL": Scope.GLOBAL, "DEREF": Scope.CLOSURE, "ATTR": Scope.ATTRIBUTE, "METHOD": Scope.ATTRIBUTE}
# Some Python versions have a special form of an instruction.
_PLAIN_FORMS = {"LOAD_SMALL_INT": "LOAD_CONST", "LOAD_FAST_BORROW": "LOAD_FAST", "PRECALL": "CALL"}
_VARIABLES = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL")


class Uses(NamedTuple):
    paths: dict[Scope, dict[str, set[Path]]]
    constants: tuple[int | str, ...]
    is_reflective: bool


class _Instruction(NamedTuple):
    name: str
    argument: Any = None


@functools.lru_cache(4096)
def uses_of(code: CodeType) -> Uses:
    """Nested functions are left out, since each has a frame of its own when it runs."""
    instructions = list(_instructions(code))
    is_reflective = not _REFLECTION.isdisjoint(code.co_names)
    paths: dict[Scope, dict[str, set[Path]]] = {scope: defaultdict(set) for scope in Scope}
    for position, (name, argument) in enumerate(instructions):
        action, _, kind = name.partition("_")
        if kind not in _SCOPES:
            continue
        found = paths[_SCOPES[kind]][argument]
        if action != "LOAD":
            found.add((Step.ASSIGNED,))
        elif kind == "METHOD":
            found.add((Step.CALLED,))
        else:
            path = _path(instructions, position + 1)
            found.add(path if not is_reflective or Step.FILLED in path else (*path, Step.REFLECTED))
    constants = tuple(x for name, x in instructions if name == "LOAD_CONST" and type(x) in (int, str))
    for constant in constants if is_reflective else ():
        if isinstance(constant, str):
            paths[Scope.ATTRIBUTE][constant].add(())
    return Uses(paths, constants, is_reflective)


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    for each in dis.get_instructions(code):
        if each.opname == "LOAD_ATTR" and "NULL" in each.argrepr:
            yield _Instruction("LOAD_METHOD", each.argval)
        elif each.opname == "BINARY_OP" and each.argrepr == "[]":
            yield _Instruction("BINARY_SUBSCR")
        elif each.opname == "LOAD_SUPER_ATTR":
            yield _Instruction("LOAD_ATTR", each.argval)
        elif each.opname != "EXTENDED_ARG":
            yield _Instruction(_PLAIN_FORMS.get(each.opname, each.opname), each.argval)


def _path(instructions: Sequence[_Instruction], start: int) -> Path:
    """What the instructions from `start` on do with the object that was just loaded."""
    match instructions[start : start + 4]:
        case [("LOAD_CONST", int() | str() as key), ("BINARY_SUBSCR", _), *_]:
            return key, *_path(instructions, start + 2)
        case [(name, _), ("BINARY_SUBSCR", _), *_] if name in _VARIABLES:
            return Step.ANY_ITEM, *_path(instructions, start + 2)
        case [(name, _), ("STORE_SUBSCR", _), *_] if name in ("LOAD_CONST", *_VARIABLES):
            return (Step.FILLED,)
        case [("LOAD_METHOD" | "LOAD_ATTR", method), *_] if method in FILLING_METHODS:
            return (Step.FILLED,)
        case [("LOAD_METHOD", "get"), ("LOAD_CONST", int() | str() as key), ("CALL", 1), *_]:
            return (key,)
        case [("LOAD_METHOD", "get"), ("LOAD_CONST", int() | str() as key), ("LOAD_CONST", _), ("CALL", 2)]:
            return (key,)
    return ()

"""Reads how the traced code spelled what it is now doing, where the values alone do not say."""

from __future__ import annotations

import bisect
import dis
import functools
import itertools
from types import CodeType, FrameType, ModuleType

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_NAMES = ("LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF", "LOAD_NAME")


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in ("EXTENDED_ARG", "PUSH_NULL")]


def _running(frame: FrameType) -> tuple[list[dis.Instruction], int]:
    instructions = _instructions(frame.f_code)
    return instructions, bisect.bisect_right(instructions, frame.f_lasti, key=lambda each: each.offset) - 1


def unpacked_count(frame: FrameType) -> int | None:
    """How many names the frame is assigning to, as in `n, c = x.shape`."""
    instructions, now = _running(frame)
    return instructions[now].argval if instructions[now].opname == "UNPACK_SEQUENCE" else None


def is_asserting(frame: FrameType) -> bool:
    """Whether the truth that the frame asks for is an `assert` statement's whole condition."""
    instructions, now = _running(frame)
    rest = (each for each in instructions[now:] if each.opname not in ("TO_BOOL", "NOT_TAKEN"))
    test, following = next(rest), next(rest, None)
    raises = following is not None and (
        following.opname == "LOAD_ASSERTION_ERROR" or following.argval is AssertionError
    )
    return raises and test.opname.endswith("IF_TRUE") and not (following and following.is_jump_target)


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None] | None:
    return instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)


def called_attribute(frame: FrameType) -> tuple[ModuleType | None, str] | None:
    """For a call of the form `owner.name(...)`: the owner if that is a module, and the name."""
    instructions, now = _running(frame)
    if "CALL" not in instructions[now].opname:
        return None
    # Only the callee's own instructions start where the call does.
    earlier = itertools.dropwhile(
        lambda each: _start(each) != _start(instructions[now]) or not each.opname.startswith((*_ATTRIBUTES, *_NAMES)),
        reversed(instructions[:now]),
    )
    path, owner = [], None
    for each in earlier:
        if each.opname not in _ATTRIBUTES:
            if each.opname.startswith(_NAMES):
                name = each.argval[-1] if isinstance(each.argval, tuple) else each.argval
                owner = (frame.f_globals if each.opname == "LOAD_GLOBAL" else frame.f_locals).get(name)
            break
        path.append(each.argval)
    for name in reversed(path[1:]):
        owner = vars(owner).get(name) if isinstance(owner, ModuleType) else None
    return (owner if isinstance(owner, ModuleType) else None, path[0]) if path else None

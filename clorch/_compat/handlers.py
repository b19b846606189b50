"""Tells whether a library is ready for an ImportError, and not for an AttributeError, where it reads a name.

No exception can be both, and `hasattr` needs the second.
"""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import linecache
from collections.abc import Iterator
from types import FrameType

_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_ATTRIBUTE_ERRORS = {"AttributeError", "Exception", "BaseException"}


def only_import_error_is_caught(asker: FrameType | None) -> bool:
    """`asker` is the frame that wants a module's attribute."""
    frames = list(_frames_of_import(asker))
    if not any(_IMPORT_ERRORS.intersection(frame.f_code.co_names) for frame in frames) or not _reads_directly(
        frames[0]
    ):
        return False
    for frame in frames:
        for caught in _caught_at(frame):
            if caught & (_ATTRIBUTE_ERRORS | _IMPORT_ERRORS):
                return not caught & _ATTRIBUTE_ERRORS
    return False


def _reads_directly(frame: FrameType) -> bool:
    """With a dot. A call of `hasattr` or `getattr`, or a `from` import, deals with an AttributeError itself."""
    steps = [step for step in dis.get_instructions(frame.f_code) if step.offset <= frame.f_lasti]
    return steps[-1].opname in ("LOAD_ATTR", "LOAD_METHOD")


def _frames_of_import(frame: FrameType | None) -> Iterator[FrameType]:
    """Outwards, up to the first function. That may be a property, whose AttributeError no frame shows a handler for."""
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith("importlib"):
            yield frame
            if frame.f_code.co_flags & inspect.CO_NEWLOCALS:
                return
        frame = frame.f_back


def _caught_at(frame: FrameType) -> list[set[str]]:
    """The exceptions that each block around the frame's line names, from the inside out."""
    code, line = frame.f_code, frame.f_lineno
    blocks = _guarded_blocks("".join(linecache.getlines(code.co_filename, frame.f_globals)))
    return [caught for first, last, caught in blocks if code.co_firstlineno <= first <= line <= last]


@functools.lru_cache(maxsize=16)
def _guarded_blocks(source: str) -> list[tuple[int, int, set[str]]]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The file has changed, or is a notebook's cell.
        return []
    blocks = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Try):
            named = [handler.type or ast.Name("BaseException") for handler in node.handlers]
        elif isinstance(node, ast.With):
            named = [item.context_expr for item in node.items if "suppress" in ast.unparse(item.context_expr)]
        else:
            continue
        caught = {part.id for each in named for part in ast.walk(each) if isinstance(part, ast.Name)}
        blocks.append((node.body[0].lineno, node.body[-1].end_lineno or 0, caught))
    return blocks[::-1]

"""Finds the user's files and parses them."""

from __future__ import annotations

import ast
import fnmatch
import importlib.util
import json
import os
import platform
import re
import stat
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

MOST_CODE_MIB = 2
MOST_NOTEBOOK_MIB = 64

_SUFFIXES = (".py", ".ipynb")
_FOREIGN_FOLDERS = ("__pycache__", "node_modules", "site-packages")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")

_CELL_MAGIC = re.compile(r"\s*%%(.*)")
_MAGIC_WITH_PYTHON = re.compile(r"(time|timeit|capture|prun)\b|writefile .*\.py\s*$")
_TIMED = re.compile(r"^([ \t]*)%time(?:it)?[ \t]+(?=[^-\s])", re.MULTILINE)
_NOT_PYTHON = re.compile(
    r"""^([ \t]*) (?:
        (?:\w[\w, ]*=[ \t]*)? (?:%[A-Za-z]|!(?!=)) (?:.*\\\n)*.*    # a magic or a shell command
      | (?:pip|conda|cd|ls|mkdir) [ \t]+ [\w./~-].*                 # one that needs no % in IPython
      | \?{1,2}[\w.]+ | [\w.]+\?{1,2}                               # a request for help
    ) [ \t]*$""",
    re.MULTILINE | re.VERBOSE,
)


class Unreadable(NamedTuple):
    path: str
    reason: str
    cell: int | None = None
    line: int | None = None


class Code(NamedTuple):
    """A file, or one cell of a notebook."""

    tree: ast.Module
    lines: list[str]
    cell: int | None


def find(paths: Sequence[str], excluded: Sequence[str]) -> Iterator[str | Unreadable]:
    """Each named file and each Python file or notebook under a named folder, once."""
    seen = set()
    for given in paths:
        listed = list(_files_under(given, excluded)) if os.path.isdir(given) else [given]
        for found in listed or [Unreadable(given, "holds no Python file or notebook")]:
            identity = os.path.realpath(found) if isinstance(found, str) else found
            if identity not in seen:
                seen.add(identity)
                yield found


def _files_under(top: str, excluded: Sequence[str]) -> Iterator[str | Unreadable]:
    folders = [top]
    while folders:
        folder = folders.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            yield Unreadable(folder, str(error.strerror))
            continue
        if folder != top and any(entry.name in _ENVIRONMENT_MARKS for entry in entries):
            continue
        below = []
        for entry in entries:
            path = os.path.join(folder, entry.name).removeprefix(os.curdir + os.sep)
            names = entry.name, path, os.path.relpath(path, top)
            if entry.name.startswith(".") or any(fnmatch.filter(names, os.path.normpath(each)) for each in excluded):
                continue
            if entry.is_dir(follow_symlinks=False):
                below += [path] if entry.name not in _FOREIGN_FOLDERS else []
            elif entry.name.lower().endswith(_SUFFIXES):
                yield path
        folders += reversed(below)


def read(path: str) -> Iterator[Code | Unreadable]:
    """A file's code. A notebook's cells that cannot be parsed do not keep the others from being read."""
    is_notebook = path.lower().endswith(".ipynb")
    try:
        content = _content(path, MOST_NOTEBOOK_MIB if is_notebook else MOST_CODE_MIB)
        cells = _cells(content) if is_notebook else {None: _decoded(content)}
    except (OSError, ValueError) as error:
        yield Unreadable(path, getattr(error, "strerror", None) or str(error))
        return
    for cell, text in cells.items():
        try:
            tree = _parse(text) if cell is None else _parse_cell(text)
        except SyntaxError as error:
            yield Unreadable(path, f"not valid in Python {platform.python_version()}: {error.msg}", cell, error.lineno)
        except (RecursionError, MemoryError):
            yield Unreadable(path, "nested too deeply for Python's parser", cell)
        except ValueError as error:
            yield Unreadable(path, str(error), cell)
        else:
            yield Code(tree, text.split("\n"), cell)


def _content(path: str, most_mib: int) -> bytes:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ValueError("not a regular file")
    with open(path, "rb") as file:
        content = file.read(most_mib * 2**20 + 1)
    if len(content) > most_mib * 2**20:
        raise ValueError(f"larger than the limit of {most_mib} MiB")
    return content


def _decoded(content: bytes) -> str:
    try:
        if b"\0" not in content:
            return importlib.util.decode_source(re.sub(rb"\r\n?", b"\n", content))
        cause = "it has null bytes, as UTF-16 text does"
    except (SyntaxError, UnicodeError, LookupError) as error:
        cause = str(error)
    raise ValueError(f"Python cannot decode it ({cause}). Save it as UTF-8")


def _cells(content: bytes) -> dict[int | None, str]:
    """The text of each Python cell, by its place among all the notebook's cells."""
    try:
        notebook: Any = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not a notebook, since its JSON cannot be read: {error}") from None
    try:
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        numbered = enumerate(notebook["cells"] if language.lower().startswith("python") else [], 1)
        texts = {number: "".join(cell["source"]) for number, cell in numbered if cell["cell_type"] == "code"}
    except (AttributeError, KeyError, TypeError):
        raise ValueError("not a notebook of format 4. Jupyter converts an older one when it saves it") from None
    if sum(map(len, texts.values())) > MOST_CODE_MIB * 2**20:
        raise ValueError(f"its code is larger than the limit of {MOST_CODE_MIB} MiB")
    return {number: re.sub(r"\r\n?", "\n", text) for number, text in texts.items()}


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def _parse_cell(text: str) -> ast.Module:
    """What IPython adds to Python is taken out, and each line keeps its number."""
    try:
        return _parse(text)
    except SyntaxError:
        if magic := _CELL_MAGIC.match(text):
            text = "\n" * magic[0].count("\n") + text[magic.end() :] if _MAGIC_WITH_PYTHON.match(magic[1]) else ""
    text = _TIMED.sub(r"\1", textwrap.dedent(text))
    return _parse(_NOT_PYTHON.sub(lambda line: line[1] + "pass" + "\n" * line[0].count("\n"), text))

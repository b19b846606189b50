"""Reads the tables. `provided.txt` is written by hand, and the others by `python -m stubs.names`.

A section such as `[torch.fx]` makes that module, and those above it, importable. Each of its lines is
`KIND [DETAIL]: NAME[=VALUE] ...`:

    from MODULE    the names are that module's, where VALUE is what it calls one. `*` stands for all that it has
    functions      they refuse when called
    classes        they refuse to have instances
    class NAME     so does this one, and the names are its static members
    layers, layer  the same two, for subclasses of `nn.Module`
    enum NAME      the names are its members
    errors BASE    exceptions that nothing raises
    types          aliases for annotations
    constants      VALUE is a literal
"""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

from clorch._runtime.system.naming import own_name

# In order of precedence.
FILES = [Path(__file__).with_name(f"{name}.txt") for name in ("provided", "torch_names", "torchvision_names")]
_DEFINITIONS = ("class", "enum", "layer")


class Row(NamedTuple):
    kind: str
    detail: str
    value: str
    """For a class or an enum, its members."""


@functools.cache
def sections() -> dict[str, str]:
    """The lines for each module, by its name in clorch."""
    found: dict[str, str] = {}
    for path in FILES:
        for section in path.read_text("utf-8").split("\n[")[1:]:
            header, _, lines = section.partition("]")
            module = own_name(header)
            found[module] = found.get(module, "") + lines + "\n"
            while (module := module.rpartition(".")[0]) and module not in found:
                found[module] = ""
    return found


@functools.cache
def rows(module: str) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for line in sections().get(module, "").splitlines():
        head, _, entries = line.partition(":")
        kind, _, detail = head.partition(" ")
        if kind in _DEFINITIONS:
            found.setdefault(detail, Row(kind, "", entries))
        elif not kind.startswith("#"):
            for name, _, value in (entry.partition("=") for entry in entries.split()):
                found.setdefault(name, Row(kind, detail, value))
    return found

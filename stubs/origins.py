"""Where a name that a module uses is defined. The source says, since some imports exist only for type checkers."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple


class Origin(NamedTuple):
    """`from module import name`."""

    module: str
    name: str

    @classmethod
    def of(cls, path: str) -> Origin:
        module, _, name = path.rpartition(".")
        return cls(module, name)

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}".lstrip(".")


def origin(module: str, name: str) -> Origin:
    """Follow `name` through clorch's imports, to the module that defines it or to another package."""
    if module.partition(".")[0] != "clorch":
        return Origin(module, name)
    imported = imports(module).get(name)
    if imported is None or imported == (module, name):
        return Origin(module, name)
    return origin(*imported)


@functools.cache
def imports(module_name: str) -> dict[str, Origin]:
    """The names that a module imports, lazily too."""
    module = importlib.import_module(module_name)
    lazy = vars(module).get("_LAZY", {})
    found = {name: Origin(f"{module_name}.{home}", name) for name, home in lazy.items() if home != name}
    for statement in _top_level(ast.parse(_source(module)).body):
        match statement:
            case ast.Import(names=aliases):
                found |= {alias.asname or alias.name: Origin.of(alias.name) for alias in aliases}
            case ast.ImportFrom(module=str(source), names=[ast.alias(name="*")]):
                found |= {name: Origin(source, name) for name in _star_names(source)}
            case ast.ImportFrom(module=str(source), names=aliases):
                found |= {alias.asname or alias.name: Origin(source, alias.name) for alias in aliases}
    return found


def _top_level(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        yield from _top_level(statement.body) if isinstance(statement, ast.If) else [statement]


def _star_names(module_name: str) -> list[str]:
    members = vars(importlib.import_module(module_name))
    return members.get("__all__") or [name for name in members if not name.startswith("_")]


def _source(module: ModuleType) -> str:
    """A compiled module's source lies beside it."""
    file = Path(inspect.getfile(module))
    return file.with_name(file.name.partition(".")[0] + ".py").read_text("utf-8")

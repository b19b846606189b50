"""Imports a test file so that a name which is missing fails the tests that use it, and no others."""

from __future__ import annotations

import ast
import builtins
import importlib.abc
import importlib.machinery
import sys
import types
from pathlib import Path
from typing import Any, NoReturn

from conformance.upstream import stand_in

# Why each definition could not be made, by its name.
lost: dict[str, Exception] = {}


class _Unavailable:
    """It stands for a name whose import failed, and any use of it raises that error."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def _fail(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ImportError(str(self._error))

    __call__ = __getattr__ = __iter__ = __bool__ = __mro_entries__ = __getitem__ = __enter__ = __exit__ = _fail


def _import_name(module: str, name: str) -> Any:
    try:
        return getattr(builtins.__import__(module, fromlist=[name]), name)
    except (ImportError, AttributeError) as error:
        return _Unavailable(ImportError(f"'{module}.{name}' cannot be imported: {error}"))


def _guarded(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.ImportFrom) and statement.module not in (None, "__future__"):
        lines = [
            f"{each.asname or each.name} = __import_name__({statement.module!r}, {each.name!r})"
            for each in statement.names
        ]
        return [statement] if statement.names[0].name == "*" else ast.parse("\n".join(lines)).body
    if isinstance(statement, ast.ImportFrom):
        return [statement]
    if isinstance(statement, ast.ClassDef):
        statement.body = [each for member in statement.body for each in _guarded(member)]
    name = getattr(statement, "name", f"line {statement.lineno}")
    guard: Any = ast.parse(f"try: pass\nexcept Exception as __error__: __lost__[{name!r}] = __error__").body[0]
    guard.body = [statement]
    return [guard]


class _Tolerant(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: types.ModuleType) -> None:
        tree = ast.parse(Path(self.path).read_bytes())
        tree.body = [each for statement in tree.body for each in _guarded(statement)]
        vars(module).update(__import_name__=_import_name, __lost__=lost)
        exec(compile(tree, self.path, "exec", dont_inherit=True), vars(module))


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if f"{name}.".startswith(f"{stand_in.PACKAGE}."):
            return importlib.machinery.ModuleSpec(name, self, is_package=name.count(".") == 2 or "opinfo" in name)
        found = importlib.machinery.PathFinder.find_spec(name, [str(self.folder)] if path is None else path)
        if found is None or found.origin is None or not Path(found.origin).is_relative_to(self.folder):
            return None
        found.loader = _Tolerant(name, found.origin)
        return found if Path(found.origin).name.startswith("test_") else None

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module)["__getattr__"] = stand_in.member


def install(folder: Path) -> None:
    """Test files in `folder` can then be imported by name, as can the stand-in."""
    sys.meta_path.insert(0, _Finder(folder))
    sys.path.append(str(folder))

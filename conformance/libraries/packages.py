"""The surveyed libraries, and the modules of each that can be imported without starting a program."""

from __future__ import annotations

import ast
import tomllib
import warnings
from pathlib import Path
from typing import NamedTuple

_STARTS_A_PROGRAM = {"main", "parse_args", "parse_known_args", "setup"}


class Library(NamedTuple):
    name: str
    field: str
    version: str
    packages: list[str]

    @property
    def requirement(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def job(self) -> Path:
        return Path(__file__).with_name("jobs") / f"{self.name.lower().replace('-', '_')}_job.py"


def libraries() -> dict[str, Library]:
    fields = tomllib.loads(Path(__file__).with_name("packages.toml").read_text("utf-8"))
    return {
        name: Library(name, field, text.split()[0], text.split()[1:])
        for field, members in fields.items()
        for name, text in members.items()
    }


def sources(folder: Path) -> dict[str, Path]:
    """Each module under a top-level package's folder, with packages before what they hold."""
    found = {path.relative_to(folder.parent).with_suffix("").parts: path for path in folder.rglob("*.py")}
    named = {
        ".".join(parts).removesuffix(".__init__"): path
        for parts, path in found.items()
        if all(part.isidentifier() for part in parts)
    }
    return dict(sorted(named.items()))


def parsed(path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # A template, or code for another version of Python.
        return ast.Module([], [])


def is_script(module: str, tree: ast.Module) -> bool:
    """Whether importing it would run it."""
    results = [statement.value for statement in tree.body if isinstance(statement, ast.Expr | ast.Assign)]
    calls = [node.func for result in results for node in ast.walk(result) if isinstance(node, ast.Call)]
    called = {getattr(function, "id", None) or getattr(function, "attr", None) for function in calls}
    return module.endswith(".__main__") or not _STARTS_A_PROGRAM.isdisjoint(called)


if __name__ == "__main__":
    print(*(library.requirement for library in libraries().values()))

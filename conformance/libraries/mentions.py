"""Finds the `torch.*` and `torchvision.*` names in a library's source, without running it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

PACKAGES = ("torch", "torchvision")


def names_in(tree: ast.AST) -> set[str]:
    """Each import, and each whole chain of attributes on an imported name. Scopes are not told apart."""
    imports: list[tuple[str, str, str]] = []
    chains, inner = [], set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            inner.add(node.value)
            if node not in inner:
                chains.append(node)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            imports += _imports(node)
    bound = {variable: path for variable, path, _ in imports}
    return {imported for _, _, imported in imports} | {path for chain in chains if (path := _spelled(chain, bound))}


def _imports(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str, str]]:
    """For each of PyTorch's names: the variable, what it then holds, and what was imported."""
    for alias in node.names:
        if isinstance(node, ast.Import):
            path, package = alias.name, alias.name.partition(".")[0]
            found = (alias.asname, path, path) if alias.asname else (package, package, path)
        else:
            path = f"{'.' * node.level}{node.module}.{alias.name}".removesuffix(".*")
            found = alias.asname or alias.name, path, path
        if path.partition(".")[0] in PACKAGES:
            yield found


def _spelled(node: ast.expr, bound: dict[str, str]) -> str | None:
    if isinstance(node, ast.Attribute):
        owner = _spelled(node.value, bound)
        return owner and f"{owner}.{node.attr}"
    return bound.get(node.id) if isinstance(node, ast.Name) else None

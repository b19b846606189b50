"""Follows a program's imports into libraries, and finds what would fail there. Nothing is imported."""

from __future__ import annotations

import ast
import collections
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clorch._tools.check import sources
from clorch._tools.check.expressions import Guards, Use
from clorch._tools.check.installed import Installed, Place
from clorch._tools.check.library_modules import LibraryModule
from clorch._tools.check.sources import Code
from clorch._tools.check.statements import Import
from clorch._tools.check.table import Kind
from clorch._tools.check.verdicts import Verdict, on_extension

MOST_FILES = 5000
MOST_MIB = 64


class TooMuchError(Exception):
    pass


class _Visit(NamedTuple):
    """A module that is imported, or with `name`, something in it that the program uses."""

    place: Place
    name: str | None
    guards: Guards


class Libraries:
    def __init__(self, checked: Sequence[str]) -> None:
        """The files that are `checked` speak for themselves."""
        self._checked = {os.path.realpath(path) for path in checked}
        self._installed = Installed()
        self._modules: dict[Place, LibraryModule | None] = {}
        self._bytes = 0

    def uses_through(self, path: str, imports: Sequence[Import]) -> Iterator[Use]:
        """What fails in the libraries that the file at `path` imports. Each name is given once, at the first import."""
        walk = _Walk(self, os.path.dirname(os.path.abspath(path)))
        mentioned = _chains([*{id(each.code): each.code for each in imports}.values()])
        worst: dict[str, Use] = {}
        for imported in (each for each in imports if not each.level):
            is_avoided = imported.guards.is_avoided
            for within, verdict in () if is_avoided else walk.failures(imported, mentioned[imported.variable]):
                found = Use(
                    imported.code, imported.node, verdict, imported.guards.catches(verdict.raises), within=within
                )
                worst[verdict.name] = min(worst.get(verdict.name, found), found, key=_mildness)
        return iter(worst.values())

    def module(self, place: Place) -> LibraryModule | None:
        if place not in self._modules:
            file = place.file or ""
            is_source = file.endswith(".py") and os.path.realpath(file) not in self._checked
            self._bytes += os.path.getsize(file) if is_source else 0
            if len(self._modules) >= MOST_FILES or self._bytes > MOST_MIB * 2**20:
                raise TooMuchError(f"its libraries are beyond the limits of {MOST_FILES} files and {MOST_MIB} MiB")
            code = next(sources.read(file)) if is_source else None
            self._modules[place] = LibraryModule(code) if isinstance(code, Code) else None
        return self._modules[place]


def _mildness(use: Use) -> tuple[bool, bool]:
    return use.is_guarded, not use.verdict.is_sure


def _chains(parts: Sequence[Code]) -> dict[str, set[tuple[str, ...]]]:
    """For each variable, the chains of attributes that are read from it."""
    found = collections.defaultdict(set)
    for node in (node for part in parts for node in ast.walk(part.tree)):
        names: tuple[str, ...] = ()
        while isinstance(node, ast.Attribute):
            names, node = (node.attr, *names), node.value
        if isinstance(node, ast.Name):
            found[node.id].add(names)
    return found


class _Walk:
    def __init__(self, libraries: Libraries, folder: str) -> None:
        self._libraries, self._folder = libraries, folder
        self._places: dict[str, Place | None] = {}

    def failures(self, imported: Import, chains: set[tuple[str, ...]]) -> Iterator[tuple[str, Verdict]]:
        """Where and what fails as a module is imported, or as one of `chains` on the imported variable is called."""
        waiting = list(self._importing(imported.module, imported.name, Guards()))
        for chain in sorted(chains):
            waiting += self._using(imported.bound_module, [*filter(None, [imported.name]), *chain])
        seen = set(waiting)
        while waiting:
            place, name, outer = waiting.pop()
            module = self._libraries.module(place)
            uses, imports = ((), ()) if module is None else module.when_called(name) if name else module.when_imported
            for use in uses:
                if self._matters(use) and not outer.catches(use.verdict.raises):
                    is_sure = use.verdict.is_sure and not (outer.is_conditional or use.is_conditional)
                    yield f"{place.file}:{use.node.lineno}", use.verdict._replace(is_sure=is_sure)
            if module is None and not outer.catches(ImportError) and place.needs_pytorch_itself():
                yield str(place.file), on_extension(place.module)._replace(is_sure=not outer.is_conditional)
            for inner in (each for each in imports if not each.guards.is_avoided):
                guards = _combined(outer, inner.guards)
                found = self._importing(_absolute(inner.module, inner.level, place), inner.name, guards)
                waiting += (new := [visit for visit in found if visit not in seen])
                seen.update(new)

    def _matters(self, use: Use) -> bool:
        """Guesses about types do not. Nor does a compiled extension that is not even installed."""
        if use.is_guarded or use.verdict.kind is Kind.DIFFERS:
            return False
        return use.verdict.is_sure or ("." not in use.verdict.name and self._place(use.verdict.name) is not None)

    def _place(self, module: str) -> Place | None:
        if module not in self._places:
            parent, _, last = module.rpartition(".")
            installed = self._libraries._installed
            if not parent:
                self._places[module] = installed.package(last, self._folder) if last.isidentifier() else None
            else:
                package = self._place(parent)
                self._places[module] = package and installed.inside(package, last)
        return self._places[module]

    def _importing(self, module: str, name: str | None, guards: Guards) -> Iterator[_Visit]:
        """The packages above the module, the module, and whichever module provides `name`."""
        parts = module.split(".")
        for count in range(len(parts)):
            if (place := self._place(".".join(parts[: count + 1]))) is None:
                return
            yield _Visit(place, None, guards)
        if name is not None:
            yield from (_Visit(place, None, guards) for place, _ in self._trail(module, [name]))

    def _using(self, module: str, names: list[str]) -> Iterator[_Visit]:
        for place, defined in self._trail(module, names):
            yield _Visit(place, defined, Guards(is_conditional=defined is not None))

    def _trail(self, module: str, names: list[str]) -> Iterator[tuple[Place, str | None]]:
        """The modules that looking up a chain of names passes through, and last the definition that it leads to.

        A package that loads its names on first use also imports them under `TYPE_CHECKING`, which shows their homes.
        """
        passed: set[tuple[str, ...]] = set()
        while (place := self._place(module)) is not None and (module, *names) not in passed and len(passed) < 100:
            passed.add((module, *names))
            yield place, None
            if not names:
                return
            source = self._libraries.module(place)
            imported = source and source.origins.get(names[0])
            if source and names[0] in source.definitions:
                yield place, names[0]
                return
            if imported and (home := _absolute(imported.bound_module, imported.level, place)) != module:
                module, names = home, [*filter(None, [imported.name]), *names[1:]]
            else:
                module, names = f"{module}.{names[0]}", names[1:]


def _absolute(module: str, level: int, importer: Place) -> str:
    if not level:
        return module
    parts = importer.module.split(".")
    above = parts[: max(len(parts) - level + (importer.folders is not None), 0)]
    return ".".join([*above, *filter(None, [module])])


def _combined(outer: Guards, inner: Guards) -> Guards:
    caught = tuple(sorted({*outer.caught, *inner.caught}, key=lambda kind: kind.__name__))
    return Guards(caught=caught, is_conditional=outer.is_conditional or inner.is_conditional)

"""The imports of one stub, and annotations rewritten to use them."""

from __future__ import annotations

import builtins
import collections
import re
from collections.abc import Iterable

from stubs.declarations import VOCABULARY
from stubs.origins import Origin, origin

_STRING_OR_NAME = re.compile(r"""'[^']*'|"[^"]*"|\b[A-Za-z_]\w*(?:\.\w+)*""")


class Scope:
    def __init__(self, module: str, defined: Iterable[str]) -> None:
        """`defined` are the names that the stub or its classes bind. `int` is one, so a type may need another name."""
        self.module = module
        self._taken = set(defined)
        self._local_names: dict[Origin, str] = {}

    def export(self, source: Origin, name: str) -> str:
        """The line that offers `source` as `name`."""
        if source.name == name and source.module:
            self._local_names.setdefault(source, name)
            return f"from {source.module} import {name} as {name}"
        return f"{name} = {self.name_for(source)}"

    def name_for(self, source: Origin) -> str:
        if source.module == self.module and source.name in self._taken:
            return source.name
        if source not in self._local_names:
            name = source.name
            while name in self._taken or (source.module != "builtins" and hasattr(builtins, name)):
                name = "_" + name if name[0] != "_" else name + "_"
            self._taken.add(name)
            self._local_names[source] = name
        return self._local_names[source]

    def annotation(self, text: str, written_in: str) -> str:
        def renamed(found: re.Match[str]) -> str:
            if found[0][0] in "'\"" or found[0] in ("None", "True", "False"):
                return found[0]
            first, *attributes = found[0].split(".")
            if first in VOCABULARY:
                source = Origin.of(VOCABULARY[first])
            else:
                source = origin("builtins" if first in vars(builtins) else written_in, first)
            for attribute in attributes:
                source = origin(source.path, attribute)
            return self.name_for(source)

        return _STRING_OR_NAME.sub(renamed, text)

    def imports(self, exported: Iterable[str]) -> list[str]:
        """The lines that bind what `name_for` returned. `exported` are bound by the lines that `export` returned."""
        skipped, by_module = set(exported), collections.defaultdict(list)
        for source, name in sorted(self._local_names.items()):
            if name not in skipped and source != ("builtins", name):
                by_module[source.module].append(name if name == source.name else f"{source.name} as {name}")
        return [
            f"from {module} import {', '.join(names)}".removeprefix("from  ") for module, names in by_module.items()
        ]

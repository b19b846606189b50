"""`python -m stubs.names [torch] [torchvision]` lists what the installed packages' modules hold and clorch's do not.

A name whose object clorch has under another path becomes an alias. The others refuse, unless a library might ask
`hasattr` and then do without: those are the functions that `names.toml` does not ask for, in modules that clorch has.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import importlib
import inspect
import io
import re
import sys
import tomllib
import typing
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from clorch._compat import tables
from clorch._runtime.system.naming import own_name

_CHOICES = tomllib.loads(Path(__file__).with_name("names.toml").read_text("utf-8"))
CHOSEN = {key: {f"torch{path}" if path[0] == "." else path for path in text.split()} for key, text in _CHOICES.items()}
_PLAIN = (type(None), bool, int, float, str, bytes, tuple, list, dict, set, frozenset)
_ABSENT = object()


def _is_under(path: str, choice: str) -> bool:
    return any(f"{path}.".startswith(f"{top}.") for top in CHOSEN[choice])


def _is_private(path: str) -> bool:
    return "._" in path


def module_names(package: str) -> list[str]:
    """The public modules, the chosen private ones, and the packages above those."""
    root = Path(inspect.getfile(importlib.import_module(package))).parent
    files = (path.relative_to(root.parent).with_suffix("").parts for path in root.rglob("*.py"))
    names = {name for parts in files if not _is_private(name := ".".join(parts).removesuffix(".__init__"))}
    names |= CHOSEN["private"] | CHOSEN["settings"] | {path.rpartition(".")[0] for path in CHOSEN["refused"]}
    ancestors = {name.rsplit(".", count)[0] for name in names for count in range(name.count(".") + 1)}
    return sorted(name for name in ancestors if name.partition(".")[0] == package and not _is_under(name, "left_out"))


def _imported(name: str) -> Any:
    with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
        return importlib.import_module(name)
    parent, _, last = name.rpartition(".")
    return vars(sys.modules[parent]).get(last) if parent in sys.modules and _is_private(name) else None


def _ours(module: str, name: str) -> Any:
    return getattr(_imported(own_name(module)), name, _ABSENT)


def _has_source(module: str) -> bool:
    return hasattr(_imported(own_name(module)), "__file__")


def _is_alias_of_types(thing: Any) -> bool:
    return typing.get_origin(thing) is not None


def _home(thing: Any) -> str:
    home = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", None)
    return home if isinstance(home, str) else ""


def _is_its_own(module: ModuleType, path: str, name: str, thing: Any) -> bool:
    """Whether the module offers the name, and does not just use it."""
    if f"{path}.{name}" in CHOSEN["refused"] or name in vars(module).get("__all__", ()):
        return True
    if name.startswith("_") or inspect.ismodule(thing):
        return inspect.isclass(thing) and _home(thing) == path and not (_has_source(path) or _is_private(path))
    if isinstance(thing, _PLAIN) or _is_alias_of_types(thing):
        return (_is_alias_of_types(thing) or name.isupper()) and not hasattr(typing, name)
    is_gathered = "__path__" in vars(module) and _home(thing).startswith("torch")
    package = path.rpartition(".")[0]
    is_near = f"{_home(thing)}.".startswith(f"{package}.") and ("." in package or _home(thing) == package)
    return _home(thing) == path or is_gathered or (is_near and (inspect.isclass(thing) or _is_private(_home(thing))))


def _may_refuse(path: str, thing: Any) -> bool:
    module = path.rpartition(".")[0]
    if path in CHOSEN["absent"]:
        return False
    if path in CHOSEN["refused"] or inspect.isclass(thing) or _is_alias_of_types(thing):
        return True
    return _is_under(path, "whole") or not (_has_source(module) or _is_private(module))


def _literal(value: Any) -> str | None:
    is_word = type(value) is str and re.fullmatch(r"[\w.-]*", value)
    return repr(value) if is_word or value is None or type(value) in (bool, int) else None


def _stand_in(name: str, thing: Any) -> tuple[str, str] | None:
    """The head of the line that describes something which clorch lacks, and its entry there."""
    if _is_alias_of_types(thing):
        return "types", name
    if isinstance(thing, _PLAIN) and not isinstance(thing, enum.Enum):
        # A truth, a version or a path may describe the machine that this runs on.
        literal = "None" if name.endswith("_HOME") else None if thing is True or "VERSION" in name else _literal(thing)
        return None if literal is None else ("constants", f"{name}={literal}")
    if not inspect.isclass(thing):
        return None if inspect.ismodule(thing) or isinstance(thing, typing.TypeVar) else ("functions", name)
    if issubclass(thing, BaseException):
        return f"errors {next(base.__name__ for base in thing.__mro__ if base.__module__ == 'builtins')}", name
    values = {key: _literal(each.value) for key, each in getattr(thing, "__members__", {}).items()}
    if values and None not in values.values():
        return f"enum {name}", " ".join(f"{key}={value}" for key, value in values.items())
    static = [key for key, each in vars(thing).items() if isinstance(each, staticmethod | classmethod) or key.isupper()]
    members = sorted({key for key in (*static, *values) if not key.startswith("_")})
    one, many = ("layer", "layers") if issubclass(thing, sys.modules["torch"].nn.Module) else ("class", "classes")
    return (f"{one} {name}", " ".join(members)) if members else (many, name)


def _entries(modules: dict[str, ModuleType]) -> Iterator[tuple[str, str, str]]:
    """Each missing name's module, the head of its line and its entry."""
    places: dict[int, list[tuple[str, str, Any]]] = collections.defaultdict(list)
    for path, module in modules.items():
        declared = {name: getattr(module, name, None) for name in vars(module).get("__all__", ())}
        for name, thing in sorted((declared | vars(module)).items()):
            is_shared = isinstance(thing, _PLAIN) or _is_alias_of_types(thing)
            if not name.startswith("__") and f"{path}.{name}" != _home(thing) and not _is_under(path, "settings"):
                places[len(places) if is_shared else id(thing)].append((path, name, thing))
    for found in places.values():
        thing = found[0][2]
        # The first place is where it is defined.
        paths = sorted(((path, name) for path, name, _ in found), key=lambda at: (at[0] != _home(thing), len(at[0])))
        lacking = [place for place in paths if _ours(*place) is _ABSENT]
        offered = [(path, name) for path, name in lacking if _is_its_own(modules[path], path, name, thing)]
        source = next((place for place in paths if _ours(*place) is not _ABSENT), None)
        if inspect.ismodule(thing):
            source = _home(thing).rpartition(".")[::2] if "." in _home(thing) and _home(thing) in modules else None
        if source is None:
            wanted = [place for place in offered if _may_refuse(".".join(place), thing)]
            if wanted and (line := _stand_in(wanted[0][1], thing)):
                source, offered = wanted[0], wanted[1:]
                yield source[0], *line
        elif _home(thing).startswith("torch") or type(thing).__module__.startswith("torch"):
            offered += [
                place
                for place in lacking
                if (_has_source(place[0]) or place[0] == _home(thing)) and place not in offered
            ]
        else:
            source = None
        for path, name in offered if source else ():
            assert source is not None
            yield path, f"from {source[0]}", name if name == source[1] else f"{name}={source[1]}"


def _settings(path: str, module: Any) -> Iterator[tuple[str, str, str]]:
    for key, setting in module._config.items():
        group, _, name = f"{path}.{key}".rpartition(".")
        yield group, "constants", f"{name}={_literal(setting.default) or 'None'}"


def text(package: str) -> str:
    modules = {name: module for name in module_names(package) if inspect.ismodule(module := _imported(name))}
    lines: dict[str, dict[str, list[str]]] = {name: {} for name in modules if name != package}
    settings = [entry for name in CHOSEN["settings"] & modules.keys() for entry in _settings(name, modules[name])]
    for module, head, entry in (*_entries(modules), *settings):
        if _has_source(module) and "__getattr__" not in vars(_imported(own_name(module))):
            print(f"{module} does not use `missing_names`, so {entry or head} is left out", file=sys.stderr)
            continue
        lines.setdefault(module, {}).setdefault(head, []).append(entry)
    version = modules[package].__version__.partition("+")[0]
    written = [f"# Written by `python -m stubs.names` from {package} {version}. Do not edit."]
    for module, heads in sorted(lines.items()):
        written += [f"[{module}]", *(f"{head}: {' '.join(sorted(heads[head]))}" for head in sorted(heads))]
    return "\n".join(written) + "\n"


def without_tables(package: str) -> str:
    """What clorch has is judged without the tables that are being replaced, so nothing may have read them yet."""
    del tables.FILES[1:]
    with warnings.catch_warnings(action="ignore"):
        return text(package)


def main() -> None:
    for package in sys.argv[1:] or ["torch"]:
        tables.FILES[0].with_name(f"{package}_names.txt").write_text(without_tables(package), "utf-8")


if __name__ == "__main__":
    main()

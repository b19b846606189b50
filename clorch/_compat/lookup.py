"""Makes the modules and the names that the tables list."""

from __future__ import annotations

import ast
import builtins
import enum
import importlib
import importlib.abc
import sys
import threading
import types
from importlib.machinery import ModuleSpec
from typing import Any, cast

from clorch._compat import handlers, tables
from clorch._compat.reasons import reason_for
from clorch._compat.tables import Row
from clorch._compat.typing_names import Annotation
from clorch._core.support.missing import known_as, missing_names
from clorch._core.support.refusals import Refused, refusal
from clorch._runtime.system.naming import other_names, own_name, stands_in

_made: dict[tuple[str, str], Any] = {}
_making = threading.Lock()


def spec_of(module: str) -> ModuleSpec | None:
    return ModuleSpec(module, _Loader(), is_package=True) if module in tables.sections() else None


def find(module: str, name: str, asker: types.FrameType | None) -> Any:
    """What the tables have for a name that a module's source lacks."""
    rows = tables.rows(module)
    row = rows.get(name)
    if row is not None and row.kind == "from":
        return getattr(importlib.import_module(own_name(row.detail)), row.value or name)
    if row is not None:
        with _making:  # Two threads must get the same class.
            if (module, name) not in _made:
                _made[module, name] = _stand_in(module, name, row)
            return _made[module, name]
    if name == "__all__":
        return [each for each in {**vars(sys.modules[module]), **rows} if not each.startswith("_")]
    if name == "__path__" and any(each.startswith(f"{module}.") for each in tables.sections()):
        return []
    if f"{module}.{name}" in tables.sections():
        return importlib.import_module(f"{module}.{name}")
    if "*" in rows and hasattr(home := importlib.import_module(own_name(rows["*"].detail)), name):
        return getattr(home, name)
    message = (
        f"module '{known_as(module)}' has no attribute '{name}'. If PyTorch has it, clorch does not provide it yet"
    )
    if handlers.only_import_error_is_caught(asker):
        raise ModuleNotFoundError(message, name=f"{known_as(module)}.{name}")
    raise AttributeError(message)


def is_stand_in(thing: Any) -> bool:
    """Whether the tables made this module or class only so that code which mentions it would load."""
    if isinstance(thing, types.ModuleType):
        return isinstance(thing.__loader__, _Loader)
    return isinstance(thing, type) and any(thing is each for each in _made.values())


def _stand_in(module: str, name: str, row: Row) -> Any:
    from clorch import nn  # A name may be missed while that is loading.

    path = f"{known_as(module)}.{name}"
    members = [entry.partition("=") for entry in row.value.split()]
    match row.kind:
        case "types":
            return Annotation
        case "constants":
            return ast.literal_eval(row.value)
        case "functions":
            made: Any = refusal(name if "._" in path else path, reason_for(path))
        case "errors":
            made = type(name, (getattr(builtins, row.detail),), {})
        case "enum":
            values = {member: ast.literal_eval(value) for member, _, value in members}
            made = cast(Any, enum.Enum)(name, values)
        case _:
            static = {member: staticmethod(refusal(f"{path}.{member}", reason_for(path))) for member, _, _ in members}
            bases = (Refused, nn.Module) if row.kind.startswith("layer") else (Refused,)
            made = type(name, bases, static, reason=reason_for(path))
    made.__module__ = module
    return made


def _keep_member(package: types.ModuleType, name: str) -> None:
    """Importing a module would displace its package's function of the same name. In PyTorch the function prevails."""
    base = type(package)

    def __setattr__(self: types.ModuleType, attribute: str, value: Any) -> None:
        if attribute != name or not isinstance(value, types.ModuleType):
            base.__setattr__(self, attribute, value)

    package.__class__ = type(base.__name__, (base,), {"__setattr__": __setattr__})


class _Loader(importlib.abc.Loader):
    def exec_module(self, module: types.ModuleType) -> None:
        name = module.__name__
        listed = [each for each in tables.rows(name) if each != "*"]
        vars(module).update(
            __getattr__=missing_names(name),
            __dir__=lambda: sorted({*vars(sys.modules[name]), *listed}),
            __all__=[each for each in listed if not each.startswith("_")],
        )
        package, _, last = name.rpartition(".")
        if last in tables.rows(package) or last in vars(sys.modules[package]):
            _keep_member(sys.modules[package], last)
        if stands_in():
            sys.modules.update(dict.fromkeys(other_names(name), module))
            module.__name__ = known_as(name)

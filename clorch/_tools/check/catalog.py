"""Asks the installed clorch what it has."""

from __future__ import annotations

import dis
import functools
import importlib
import inspect
import warnings
from typing import Any, NamedTuple

from clorch._core.dispatch.calls import Entry
from clorch._core.dispatch.define import entry_of
from clorch._core.dispatch.remembering import Remembering
from clorch._core.dispatch.signature import with_pytorch_keywords
from clorch._core.support.refusals import Refused
from clorch._runtime.system.naming import defining_module, own_name
from clorch._tools.check.values import TENSOR, Instance, Named, Version, release_of

_PLAIN = (type(None), bool, int, float, str, tuple, list, dict, property)


class Lookup(NamedTuple):
    found: Any = None
    absent: str | None = None
    """The path up to its first part that does not exist."""


def is_pytorchs(path: str) -> bool:
    return own_name(path) != path


def _may_exist(path: str) -> bool:
    """The launcher is out of bounds, since its shim would take over `torch` in this process."""
    return all(part.isidentifier() and part != "_tools" for part in path.split("."))


@functools.cache
def look_up(path: str) -> Lookup:
    parent, _, name = path.rpartition(".")
    if not parent:
        return Lookup(importlib.import_module(own_name(path)))
    owner = look_up(parent)
    if owner.absent:
        return owner
    if not _may_exist(path):
        return Lookup(absent=path)
    if isinstance(owner.found, _PLAIN):  # Such as `version.cuda`, which is None or a string as the machine has it.
        return Lookup()
    with warnings.catch_warnings(action="ignore"):
        try:
            return Lookup(getattr(owner.found, name))
        except AttributeError:
            return _submodule(path) if inspect.ismodule(owner.found) else Lookup(absent=path)
        except (ImportError, RuntimeError):  # It exists, and needs a package or a device that is not here.
            return Lookup()


def _submodule(path: str) -> Lookup:
    try:
        return Lookup(importlib.import_module(own_name(path)))
    except ImportError as error:
        is_about_it = own_name(error.name or "").startswith("clorch")
        return Lookup(absent=path if is_about_it else None)


def look_up_module(path: str) -> Lookup:
    """As in `import a.b.c`, where `c` must be a module, and a function named `b` does not hide one."""
    if not _may_exist(path):
        return Lookup(absent=path)
    module = _submodule(path)
    return Lookup(absent=look_up(path).absent or path) if module.absent else module


def value_at(path: str) -> Named | Version:
    found = look_up(path).found if path.endswith(".__version__") else None
    return Named(path) if found is None else Version(release_of(str(found)))


def _returns(found: Any) -> str:
    function = found.fget if isinstance(found, property) else found
    return str(function.__annotations__.get("return")) if inspect.isfunction(function) else ""


def result_of(path: str) -> Instance | None:
    """What calling a function or class gives, or reading a property."""
    found = look_up(path).found
    if inspect.isclass(found):
        return Instance(TENSOR if issubclass(found, look_up(TENSOR).found) else path)
    if _returns(found) in ("Tensor", "Array") or type(entry_of(found)) is Remembering:
        return Instance(TENSOR)
    is_op = _returns(found) == "Any" and defining_module(found).startswith("clorch._operators.")
    return Instance(TENSOR, is_sure=False) if is_op and not path.endswith((".item", ".tolist")) else None


@functools.cache
def signature(path: str) -> inspect.Signature | None:
    try:
        return inspect.signature(look_up(path).found)
    except (TypeError, ValueError):
        return None


def always_raises(found: Any) -> bool:
    """Whether no call of a function or class, or reading of a property, can succeed."""
    if inspect.isclass(found):
        return issubclass(found, Refused) or _never_returns(found.__new__) or _never_returns(found.__init__)
    function = found.fget if isinstance(found, property) else found
    if not inspect.isfunction(function):
        return False
    # A method that only raises may be there for a subclass to override.
    is_abstract = "." in function.__qualname__.rpartition("<locals>.")[2].removeprefix("Tensor.")
    if _returns(function) == "NoReturn":
        return True
    return not is_abstract and _never_returns(inspect.unwrap(function)) and not _takes_sparse_tensors(function)


def _takes_sparse_tensors(function: Any) -> bool:
    """Then its own body sees only strided ones."""
    from clorch._operators.sparse.tensor import _rules

    return entry_of(function) is not None and function.__name__ in _rules


def _never_returns(function: Any) -> bool:
    if not inspect.isfunction(function):
        return False
    return not any(step.opname.startswith(("RETURN", "YIELD")) for step in dis.get_instructions(function))


@functools.cache
def refusal(path: str) -> Exception | None:
    """The error of a function or class that exists only to raise."""
    function, declared = look_up(path).found, signature(path)
    if not always_raises(function):
        return None
    required = [None for each in (declared.parameters.values() if declared else ()) if each.default is each.empty]
    try:
        function(*required)
    except Exception as error:
        return error
    return None


def takes_keyword(path: str, keyword: str) -> bool:
    declared = signature(path)
    if declared is None or any(each.kind is each.VAR_KEYWORD for each in declared.parameters.values()):
        return True
    accepted = frozenset(declared.parameters)
    entry = entry_of(look_up(path).found)
    if entry is not None and (type(entry) is not Entry or hasattr(entry.body, "__wrapped__")):
        # An op's wrapper adds `out` and NumPy's names to the signature of its body.
        return keyword == "out" or accepted.issuperset(with_pytorch_keywords({keyword: None}, accepted))
    return keyword in accepted


def position_of(path: str, parameter: str) -> int | None:
    declared = signature(path)
    parameters = declared.parameters.values() if declared else ()
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return names.index(parameter) if parameter in names else None

"""How a public name can be called. A case has a keyword for each probe that applies, with what that probe needs."""

from __future__ import annotations

import enum
import inspect
from typing import Any

from conformance.records import Entry
from conformance.trials import Observation, Probe, Subject

PREFIX = "names."
_LITERALS = (type(None), bool, int, float, complex, str, bytes, enum.Enum)


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


def _spelled(default: Any) -> str:
    """A default value in words that are the same in either library."""
    if isinstance(default, tuple | list):
        return f"{type(default).__name__}({', '.join(map(_spelled, default))})"
    if isinstance(default, float) and default.is_integer():
        return repr(int(default))
    if isinstance(default, _LITERALS) or str(default).startswith("torch."):
        return repr(default)
    name = getattr(default, "__name__", None)
    return name or (f"<{type(default).__name__}>" if " at 0x" in repr(default) else repr(default))


def signature(function: Any) -> str | None:
    """Parameters' kinds, order and defaults, and the names that a caller can use. None if Python cannot tell."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    unnamed: dict[Any, str] = {inspect.Parameter.VAR_POSITIONAL: "args", inspect.Parameter.VAR_KEYWORD: "kwargs"}
    plain = []
    for position, each in enumerate(parameters):
        name = f"_{position}" if each.kind is each.POSITIONAL_ONLY else unnamed.get(each.kind, each.name)
        default = each.default if each.default is each.empty else _Text(_spelled(each.default))
        plain.append(inspect.Parameter(name, each.kind, default=default))
    return str(inspect.Signature(plain))


def method_signature(owner: Any, name: str) -> str | None:
    """The signature as an instance's caller sees it, without `self`."""
    found = inspect.getattr_static(owner, name)
    return signature(found.__get__(owner) if inspect.isfunction(found) else getattr(owner, name))


def _signature(subject: Subject) -> Observation:
    owner_and_name = subject.kwargs["signature"]
    return {"it": method_signature(*owner_and_name) if owner_and_name else signature(subject.op)}


def _methods(subject: Subject) -> Observation:
    """One text for them all, since a report shows only the first difference."""
    differences = []
    for name, expected in subject.kwargs["methods"]:
        if not hasattr(subject.op, name):
            differences.append(f"no {name}")
        elif expected is not None and (found := method_signature(subject.op, name)) != expected:
            differences.append(f"{name}{found} in place of {name}{expected}")
    return {"the list of differences": "; ".join(differences) or "empty"}


def namespace_of(entry: Entry) -> str:
    return entry.name.removeprefix(PREFIX).rpartition(".")[0]


def _existence(subject: Subject) -> Observation:
    return {"callable()": callable(subject.op)}


PROBES = {
    # The headline: the existence of those names that PyTorch documents.
    "documented": Probe(_existence, ("documented",)),
    "existence": Probe(_existence, ("existence",)),
    "signature": Probe(_signature, ("signature",)),
    "methods": Probe(_methods, ("methods",)),
}

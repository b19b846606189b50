"""What nodes, and the functions that they call, are named."""

from __future__ import annotations

import builtins
import functools
import keyword
import re
import sys
import unicodedata
from typing import Any

from clorch._runtime.system.naming import other_names, own_name, package_of

# PyTorch's generated code keeps these for itself, and node names follow it.
_RESERVED = frozenset(
    [*keyword.kwlist, *vars(builtins), "NoneType", "device", "fx_pytree", "inf", "nan", "pytree", "torch"]
)
_NUMBERED = re.compile(r"(.+)_([0-9]+)")
_HOMES = ("torch", "torch.nn.functional", "torch.linalg", "torch.fft", "torch.special", "torch.nn.init")
_RENAMED = {"torch.nn.functional.logsigmoid": "log_sigmoid", "torch.nn.functional.threshold": "_threshold"}


class Namespace:
    """Hands out identifiers, each only once."""

    def __init__(self) -> None:
        self.used: set[str] = set()
        self._last_numbers: dict[str, int] = {}

    def create_name(self, candidate: str, obj: object = None) -> str:
        name = re.sub(r"\W+", "_", candidate, flags=re.ASCII) or "_unnamed"
        name = f"_{name}" if name[0].isdigit() else name
        numbered = _NUMBERED.fullmatch(name)
        stem = numbered[1] if numbered else name
        number = int(numbered[2]) if numbered else self._last_numbers.get(name, 0)
        while name in self.used or name in _RESERVED:
            number += 1
            name = f"{stem}_{number}"
        self.used.add(name)
        self._last_numbers[stem] = number
        return name


def is_identifier(name: object) -> bool:
    """Whether source code can spell the name as it is. Python would read a ligature as its letters."""
    if type(name) is not str or keyword.iskeyword(name) or name == "__debug__":
        return False
    return name.isidentifier() and unicodedata.is_normalized("NFKC", name)


def is_operator(target: object) -> bool:
    """Whether it is an overload or a packet of `torch.ops`, without loading those."""
    return str(getattr(target, "__module__", "")).startswith("torch._ops.")


def public_path(function: Any) -> str | None:
    """The dotted name under `torch` that gives this very function."""
    if is_operator(function):
        return f"torch.ops.{function}"
    name = getattr(function, "__name__", "")
    if package_of(getattr(function, "__module__", None)) != "clorch" or not is_identifier(name):
        return None
    for home in _HOMES:
        if getattr(sys.modules.get(own_name(home)), "__dict__", {}).get(name) is function:
            return f"{home}.{name}"
    return f"torch.{name}" if getattr(sys.modules["clorch"], name, None) is function else None


def at_path(path: str) -> Any:
    return functools.reduce(getattr, path.split(".")[1:], sys.modules["clorch"])


def qualified_name(target: Any) -> str:
    """A node's target as it is printed."""
    if isinstance(target, str):
        return target
    if (path := public_path(target)) is not None:
        return path
    module = getattr(target, "__module__", None) or "builtins"
    module = "operator" if module == "_operator" else (module, *other_names(module))[-1]
    return f"{module}.{getattr(target, '__name__', type(target).__name__)}"


def stem_of_path(path: str) -> str:
    """PyTorch names a node after the function's inner name, such as `linalg_norm`."""
    home, _, name = path.rpartition(".")
    if home in ("torch.linalg", "torch.fft", "torch.special"):
        return f"{home.removeprefix('torch.')}_{name}"
    return _RENAMED.get(path, name)


def stem_of(target: Any) -> str:
    """What a node is called, before it is numbered."""
    if isinstance(target, str):
        name = target
    elif not is_operator(target) and (path := public_path(target)) is not None:
        name = stem_of_path(path)
    else:
        name = getattr(target, "__name__", type(target).__name__)
    name = name[2:-2] if name[:2] == name[-2:] == "__" else name
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()

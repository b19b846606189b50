"""Files name classes and functions as PyTorch does. This translates both ways, and never imports `torch`."""

from __future__ import annotations

import copyreg
import functools
import importlib
import itertools
import pickle
import sys
from typing import Any

from clorch._core.tensor import formats
from clorch._runtime.system.naming import other_names, own_name
from clorch.serialization._opcodes import instructions

# PyTorch's compiled functions are pickled under these names, not under their public ones.
_COMPILED_MODULES = {"torch._C._nn": "clorch.nn.functional", "torch._C": "clorch"}
_COMPILED_CLASSES = {"_VariableFunctionsClass": "clorch"}
_PRIVATE_IN_BOTH = ("clorch._utils", "clorch._tensor")
_BEHIND_FUNCTIONAL = "clorch._operators.neural."
_UNSUPPORTED = {
    "quantized": ("_rebuild_qtensor",),
    "nested": ("_rebuild_nested",),
}


def is_inside(module: str, package: str) -> bool:
    return module.partition(".")[0] == package


def is_pytorchs(module: str) -> bool:
    return own_name(module) != module


def saved_name(module: str, name: str) -> tuple[str, str]:
    """What a file calls the object that is defined as `name` in `module`."""
    if not is_inside(module, "clorch"):
        return module, name
    if module not in _PRIVATE_IN_BOTH and "._" in module:
        defined = _attribute(module, name)
        home = "clorch.nn.functional" if module.startswith(_BEHIND_FUNCTIONAL) else module.partition("._")[0]
        # `torch.relu` is defined as `_relu`, beside the `relu` of `nn.functional`.
        for public, known_as in itertools.product(_with_parents(home), (name, name.removeprefix("_"))):
            if defined is not None and _attribute(public, known_as) is defined:
                return other_names(public)[-1], known_as
        return module, name  # PyTorch has no counterpart, so only clorch will read it.
    return other_names(module)[-1], name


def find(module: str, name: str) -> Any:
    """clorch's counterpart of `name` in PyTorch's `module`."""
    if module == "torch._C" and name in _COMPILED_CLASSES:
        return sys.modules[_COMPILED_CLASSES[name]]
    # clorch divides a package into files in its own way, so the name may only be found further up.
    for candidate in _with_parents(_COMPILED_MODULES.get(module, own_name(module))):
        if candidate == "clorch" and module not in ("torch", "torch._C", "torch.functional"):
            break
        try:
            importlib.import_module(candidate)
        except ModuleNotFoundError:
            continue
        if (found := _attribute(candidate, name)) is not None:
            return found
    require_supported(module, name)
    raise AttributeError(f"The file needs {module}.{name}, which clorch does not provide yet")


def require_supported(module: str, name: str) -> None:
    for kind, prefixes in _UNSUPPORTED.items():
        if is_inside(module, "torch") and name.startswith(prefixes):
            raise NotImplementedError(f"The file holds a {kind} tensor, which clorch does not support")


def _with_parents(module: str) -> list[str]:
    return list(itertools.accumulate(module.split("."), "{}.{}".format))[::-1]


def _attribute(module: str, dotted: str) -> Any:
    try:
        return functools.reduce(getattr, dotted.split("."), sys.modules[module])
    except (AttributeError, KeyError):
        return None


def with_saved_names(pickled: bytes) -> bytes:
    """The pickle with clorch's globals renamed. Working on the bytes lets any pickler make them."""
    if b"clorch" not in pickled:
        return pickled
    pieces, copied = [], 0
    for this, following in itertools.pairwise(instructions(pickled)):
        if this.opcode == "FRAME":  # Frames are optional, and their lengths would be wrong.
            replacement = b""
        elif this.opcode in ("GLOBAL", "STACK_GLOBAL") and is_inside(this.recent[-1].module, "clorch"):
            replacement = pickle.GLOBAL + "{}\n{}\n".format(*saved_name(*this.recent[-1])).encode()
            if this.opcode == "STACK_GLOBAL":  # Later instructions may refer to the two strings, so they stay.
                replacement = 2 * pickle.POP + replacement
        else:
            continue
        pieces += [pickled[copied : this.position], replacement]
        copied = following.position
    return b"".join([*pieces, pickled[copied:]])


def _get_layout(name: str) -> formats.layout:
    found = vars(formats).get(name.removeprefix("torch."))
    if not isinstance(found, formats.layout):
        raise RuntimeError(f"{name} is not a layout")
    return found


copyreg.pickle(formats.layout, lambda layout: (_get_layout, (repr(layout),)))

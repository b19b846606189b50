"""The suite of public names: records which PyTorch has, and their signatures."""

from __future__ import annotations

import functools
import inspect
import pkgutil
import re
from typing import Any

import torch

from conformance.name_probes import PREFIX, PROBES, method_signature, signature
from conformance.portable import Name, resolve
from conformance.records import ANY_DTYPE, Case, Entry, Recording, Trial

# Those of the core packages that PyTorch's reference has a page or a section for.
_CORE = (
    *("", "Tensor", "linalg", "fft", "special", "func", "amp"),
    *("autograd", "autograd.forward_ad", "autograd.function", "autograd.functional", "autograd.graph"),
    *("autograd.profiler", "nn", "nn.functional", "nn.init", "nn.parameter", "nn.parallel", "nn.modules.module"),
    *("nn.attention", "nn.attention.bias", "nn.attention.flex_attention", "nn.attention.varlen", "nn.utils"),
    *("nn.utils.parametrizations", "nn.utils.parametrize", "nn.utils.prune", "nn.utils.rnn", "nn.utils.stateless"),
    *("optim", "optim.lr_scheduler", "optim.swa_utils"),
)
_NAMESPACES = (*_CORE, "distributions")
_UNREVEALING = (None, "(*args, **kwargs)")


def _belongs(thing: Any, module: Any) -> bool:
    """Whether a module's attribute is its own function or class. Native kernels and errors have no home in Python."""
    home = getattr(thing, "__module__", None) or ""
    if inspect.isbuiltin(thing):
        return home == "torch" or home.startswith("torch._C.")
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return home.startswith("torch")
    return callable(thing) and home.startswith(module.__name__)


def _public(namespace: Any) -> list[str]:
    if inspect.isclass(namespace):
        names = dir(namespace)
    else:
        names = [name for name, thing in vars(namespace).items() if _belongs(thing, namespace)]
        names += getattr(namespace, "__all__", [])
    return sorted({name for name in names if not name.startswith("_") and hasattr(namespace, name)})


@functools.cache
def _paths() -> dict[str, str]:
    return {
        f"{PREFIX}{namespace or 'torch'}.{name}": f"{namespace}.{name}".removeprefix(".")
        for namespace in _NAMESPACES
        for name in _public(pkgutil.resolve_name(f"torch.{namespace}".removesuffix(".")))
    }


def _docstring(path: str) -> str:
    """Prose that was written for this name. An instance shows its class's, and pybind11 makes one from a signature."""
    thing, name = resolve(torch, path), path.rpartition(".")[2]
    text = getattr(thing, "__doc__", None)
    if not isinstance(text, str) or inspect.ismodule(thing) or text == type(thing).__doc__:
        return ""
    is_generated = "pybind11" in repr(type(getattr(thing, "__self__", thing))) or "pybind11" in repr(thing)
    return "" if is_generated and re.fullmatch(rf"{name}\(.*|Members:.*", text.strip(), re.DOTALL) else text


@functools.cache
def _documented() -> set[str]:
    """The core's names that have a docstring, or that one of those cites in full, as it does a dtype."""
    texts = {path: _docstring(path) for path in _paths().values() if path.rpartition(".")[0] in _CORE}
    cited = set(re.findall(r"\btorch\.([\w.]*\w)", "\n".join(texts.values())))
    return {path for path, text in texts.items() if text or (path in cited and not _is_module(path))}


def _is_module(path: str) -> bool:
    return inspect.ismodule(resolve(torch, path))


@functools.cache
def _listed_classes() -> set[type]:
    return set(filter(inspect.isclass, (resolve(torch, path) for path in _paths().values())))


def _methods(owner: type) -> list[tuple[str, str | None]]:
    """A class's public methods, but for Python's own and those that are counted with a base class or with Tensor."""
    counted = [base for base in owner.__mro__[1:] if base in _listed_classes() or base.__module__ == "builtins"]
    counted += torch.Tensor.__mro__
    methods = []
    for name in _public(owner):
        method = inspect.getattr_static(owner, name, None)
        inherited = any(method is inspect.getattr_static(base, name, None) for base in counted)
        if not inherited and callable(found := getattr(owner, name)) and inspect.isroutine(found):
            spelled = method_signature(owner, name)
            methods.append((name, None if spelled in _UNREVEALING else spelled))
    return methods


def _arguments(path: str) -> dict[str, tuple[Any, ...]]:
    """The arguments of each probe that applies to a name."""
    thing, name = resolve(torch, path), path.rpartition(".")[2]
    probes: dict[str, tuple[Any, ...]] = {"documented": ()} if path in _documented() else {}
    probes["existence"] = ()
    method = path.startswith("Tensor.")
    if (method_signature(torch.Tensor, name) if method else signature(thing)) not in _UNREVEALING:
        probes["signature"] = (Name("Tensor"), name) if method else ()
    if inspect.isclass(thing) and (methods := _methods(thing)):
        probes["methods"] = tuple(methods)
    return probes


def entries() -> list[Entry]:
    return [Entry("names", name, path, (ANY_DTYPE,), tuple(_arguments(path))) for name, path in _paths().items()]


def record(name: str, dtype: str, seed: int, count: int | None) -> Recording:
    path = _paths()[name]
    case = Case((), _arguments(path), {})
    recording = Recording("names", name, {"function": Name(path)}, {}, [case], 1)
    for trial in (Trial(probe, "function") for probe in case.kwargs):
        case.expected[trial] = PROBES[trial.probe].prepare(torch, "cpu", recording, case, trial)()
    return recording

"""`freeze` and `optimize_for_inference`: a module whose mode is fixed, and whose weights are constants."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any, TypeVar, cast

from clorch.jit._torchscript.modules import Facade, ScriptModule, private_copy
from clorch.jit._torchscript.trace import Trace
from clorch.nn import Linear, Module
from clorch.nn.modules.batchnorm import _BatchNorm
from clorch.nn.modules.conv import _ConvNd
from clorch.nn.utils.parametrize import ParametrizationList

_T = TypeVar("_T")


class FrozenModule(Facade):
    """It shows, and lets the program change, only what was preserved."""

    _preserved: frozenset[str]

    def __init__(self, runner: Module, traces: dict[str, Trace] | None, preserved: Sequence[str]) -> None:
        self.__dict__["_preserved"] = frozenset(preserved)
        super().__init__(runner, traces)

    def _show_members(self) -> None:
        for table in ("_parameters", "_buffers"):
            self.__dict__[table] = {name: x for name, x in vars(self._runner)[table].items() if name in self._preserved}

    def _takes_effect(self, name: str) -> bool:
        return name in self._preserved


def freeze(mod: _T, preserved_attrs: list[str] | None = None, optimize_numerics: bool = True) -> _T:
    """Constants still share memory with the weights, unless PyTorch would fold them into new ones."""
    return cast(_T, _frozen(_scripted(mod, "freeze"), preserved_attrs or [], optimize_numerics))


def optimize_for_inference(mod: _T, other_methods: list[str] | None = None) -> _T:
    """`freeze`, after which the weights of linear layers and convolutions are copies."""
    module = _scripted(mod, "optimize_for_inference")
    frozen = module if isinstance(module, FrozenModule) else _frozen(module.eval(), other_methods or [], True)
    for layer in frozen._runner.modules():
        if isinstance(layer, Linear | _ConvNd):
            _unshare(layer, ["weight"] if isinstance(layer, Linear) else ["weight", "bias"])
    return cast(_T, frozen)


def _scripted(module: Any, verb: str) -> ScriptModule:
    if not isinstance(module, ScriptModule):
        raise RuntimeError(f"torch.jit.{verb} takes a ScriptModule, not {type(module).__name__}. Script or trace it")
    return module


def _frozen(module: ScriptModule, preserved: list[str], folds_batch_norm: bool) -> FrozenModule:
    if module.training:
        raise RuntimeError("Cannot freeze a module that is training. Call .eval() first")
    traces = module._traces if isinstance(module, Facade) else None
    runner = _own_copy(module)
    for name in preserved:
        try:
            operator.attrgetter(name)(runner)
        except AttributeError:
            raise RuntimeError(f"Cannot preserve '{name}': the module has no such attribute or method") from None
    kept = tuple(f"{name}." for name in preserved)
    for path, layer in runner.named_modules():
        prefix = f"{path}." if path else ""
        for name, parameter in layer._parameters.items():
            if parameter is not None and not f"{prefix}{name}.".startswith(kept):
                layer._parameters[name] = parameter.detach()
    for layer in runner.modules():
        if layer._forward_pre_hooks or isinstance(layer, ParametrizationList):  # A weight that is computed from others.
            _unshare(layer, [name for name in (*layer._parameters, *layer._buffers) if name != "bias"])
        for first, second in itertools.pairwise(layer.children()) if folds_batch_norm else ():
            if isinstance(first, Linear | _ConvNd) and isinstance(second, _BatchNorm) and second.track_running_stats:
                _unshare(first, ["weight", "bias"])
                _unshare(second, ["weight", "bias", "running_mean", "running_var"])
    return FrozenModule(runner, traces, preserved)


def _own_copy(module: Module) -> Module:
    """A copy that shares no scripted layer either."""
    is_shown = isinstance(module, Facade)
    runner = private_copy(module._runner if is_shown else module, with_settings=not is_shown or module._traces is None)
    for layer in list(runner.modules()):
        for name, child in layer._modules.items():
            if isinstance(child, Facade) and child._traces is None:
                layer._modules[name] = _own_copy(child)
    return runner


def _unshare(layer: Module, names: Sequence[str]) -> None:
    for table, name in itertools.product((layer._parameters, layer._buffers), names):
        if table.get(name) is not None and not table[name].requires_grad:
            table[name] = table[name].clone()

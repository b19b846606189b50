"""The state of a model and its optimizers by parameter name, the same however the model is wrapped or sharded."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import zeros_like
from clorch._runtime.observe import callsite
from clorch.distributed._lockstep import parameters_of
from clorch.distributed.checkpoint import _optimizer_forms as forms
from clorch.distributed.checkpoint._names import plain_name
from clorch.distributed.checkpoint._trees import Arrivals, exported
from clorch.distributed.fsdp import FSDPModule, FullyShardedDataParallel, StateDictType
from clorch.distributed.fsdp._first.entries import Entries
from clorch.distributed.tensor import DTensor
from clorch.nn import Module
from clorch.nn.modules._state import _IncompatibleKeys
from clorch.optim.optimizer import Optimizer

__all__ = [
    "StateDictOptions",
    "get_model_state_dict",
    "get_optimizer_state_dict",
    "get_state_dict",
    "set_model_state_dict",
    "set_optimizer_state_dict",
    "set_state_dict",
]
__getattr__ = missing_names(__name__)

_State = dict[str, Any]
_Optimizers = Optimizer | Iterable[Optimizer]


@dataclasses.dataclass
class StateDictOptions:
    """`full_state_dict` gives whole tensors. With `cpu_offload` as well, only rank 0 gets them."""

    full_state_dict: bool = False
    cpu_offload: bool = False
    ignore_frozen_params: bool = False
    keep_submodule_prefixes: bool = True
    strict: bool = True
    broadcast_from_rank0: bool = False
    flatten_optimizer_state_dict: bool = False
    dsd_fqn_modifiers: str = "_fqn_modifiers"


def _checked(options: StateDictOptions | None) -> StateDictOptions:
    options = options or StateDictOptions()
    if options.broadcast_from_rank0 and not options.full_state_dict:
        raise ValueError("Only whole tensors can be broadcast, so broadcast_from_rank0 needs full_state_dict=True")
    return options


def _named_parameters(model: Module, options: StateDictOptions) -> Iterator[tuple[str, Tensor]]:
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.reshard()
    return ((plain_name(model, key, options.dsd_fqn_modifiers), each) for key, each in model.named_parameters())


def _state_of(model: Module) -> _State:
    with FullyShardedDataParallel.state_dict_type(model, StateDictType.SHARDED_STATE_DICT):
        state: _State = model.state_dict()
    return state


def _ignored(model: Module, options: StateDictOptions) -> set[str]:
    named = _named_parameters(model, options) if options.ignore_frozen_params else ()
    return {name for name, parameter in named if not parameter.requires_grad}


def _prefixes(model: Module, submodules: Collection[Module], options: StateDictOptions) -> list[tuple[str, Module]]:
    callsite.warn("State dicts of chosen submodules are deprecated. Filter the keys of the model's", FutureWarning)
    found = [(path, module) for path, module in model.named_modules() if module in submodules]
    if len(found) < len(set(submodules)):
        raise ValueError("A module that was given as a submodule is not part of the model")
    return [(f"{plain_name(model, path, options.dsd_fqn_modifiers)}.".lstrip("."), each) for path, each in found]


def get_model_state_dict(
    model: Module, *, submodules: set[Module] | None = None, options: StateDictOptions | None = None
) -> _State:
    options = _checked(options)
    state = {plain_name(model, key, options.dsd_fqn_modifiers): value for key, value in _state_of(model).items()}
    for name in _ignored(model, options):
        state.pop(name, None)
    if submodules:
        prefixes = [prefix for prefix, _ in _prefixes(model, submodules, options)]
        chosen = {
            (name, prefix): value for name, value in state.items() for prefix in prefixes if name.startswith(prefix)
        }
        keeps = options.keep_submodule_prefixes
        state = {name if keeps else name.removeprefix(prefix): value for (name, prefix), value in chosen.items()}
        if not keeps and len(state) < len(chosen):
            raise ValueError("Without their prefixes, the submodules' keys clash. Ask for one submodule at a time")
    found: _State = exported(state, options.full_state_dict, options.cpu_offload)
    return found


def set_model_state_dict(
    model: Module, model_state_dict: dict[Any, Any], *, options: StateDictOptions | None = None
) -> _IncompatibleKeys:
    """Load whole or sharded tensors. A model on the meta device takes them as its own."""
    options = _checked(options)
    if model_state_dict and isinstance(next(iter(model_state_dict)), Module):
        found = _prefixes(model, model_state_dict, options)
        model_state_dict = {
            prefix + key: value for prefix, each in found for key, value in model_state_dict[each].items()
        }
    arrivals, present = Arrivals(model_state_dict, options.broadcast_from_rank0), _state_of(model)
    keys = {plain_name(model, key, options.dsd_fqn_modifiers): key for key in present}
    state: Any = collections.OrderedDict(
        (keys.get(name, name), arrivals.fitted(value, present.get(keys.get(name, ""))))
        for name, value in arrivals.tree.items()
    )
    for name in (_ignored(model, options) & keys.keys()) - arrivals.tree.keys():
        if not present[keys[name]].is_meta:
            state[keys[name]] = present[keys[name]]
    # With no versions, modules would take the keys for those of their oldest releases.
    state._metadata = getattr(present, "_metadata", None)
    assigns = any(isinstance(value, Tensor) and value.is_meta for value in present.values())
    if assigns:
        meshes = [value.device_mesh for value in present.values() if isinstance(value, DTensor)]
        device = meshes[0]._device() if meshes else None
        for key in state.keys() & present.keys():
            if isinstance(state[key], Tensor) and isinstance(present[key], Tensor):
                state[key] = state[key].to(device, present[key].dtype, copy=True)
    return model.load_state_dict(state, options.strict, assign=assigns)


def _listed(optimizers: _Optimizers) -> list[Optimizer]:
    return [optimizers] if isinstance(optimizers, Optimizer) else list(optimizers)


def _names_in(model: Module, optimizer: Optimizer, options: StateDictOptions) -> list[str]:
    names = {parameter: name for name, parameter in _named_parameters(model, options)}
    if not all(parameter in names for parameter in parameters_of(optimizer)):
        raise KeyError("The optimizer holds a parameter that the model lacks. Make the optimizer after fully_shard")
    return [names[parameter] for parameter in parameters_of(optimizer)]


def _init_optim_state(optim: Optimizer) -> None:
    """Have an unused optimizer make its state, by a step with zero gradients and a learning rate of zero."""
    trained = [parameter for parameter in parameters_of(optim) if parameter.requires_grad]
    if optim.state or any(parameter.grad is not None for parameter in trained):
        return
    rates = [(group, group["lr"]) for group in optim.param_groups if "lr" in group]
    try:
        for group, rate in rates:
            group["lr"] = rate * 0
        for parameter in trained:
            parameter.grad = zeros_like(parameter)
        optim.step()
    finally:
        for group, rate in rates:
            group["lr"] = rate
        optim.zero_grad()


def get_optimizer_state_dict(
    model: Module,
    optimizers: _Optimizers,
    *,
    submodules: set[Module] | None = None,
    options: StateDictOptions | None = None,
) -> _State:
    """The optimizers' state dicts as one, with names in place of positions. As in PyTorch, `submodules` drops none."""
    options = _checked(options)
    state: _State = {"state": {}, "param_groups": []}
    for optimizer in _listed(optimizers):
        names = _names_in(model, optimizer, options)
        _init_optim_state(optimizer)
        own = forms.by_name(optimizer.state_dict(), names)
        entries = Entries(model, dict(zip(names, parameters_of(optimizer), strict=True)))
        state["state"] |= {name: entries.spread(name, entry) for name, entry in own["state"].items()}
        state["param_groups"] += own["param_groups"]
    state = forms.flattened(state) if options.flatten_optimizer_state_dict else state
    found: _State = exported(state, options.full_state_dict, options.cpu_offload)
    return found


def set_optimizer_state_dict(
    model: Module, optimizers: _Optimizers, optim_state_dict: _State, *, options: StateDictOptions | None = None
) -> None:
    """Load what `get_optimizer_state_dict` gave, whole or sharded, or what the optimizer's own `state_dict` gave."""
    options = _checked(options)
    arrivals = Arrivals(optim_state_dict, options.broadcast_from_rank0)
    for optimizer in _listed(optimizers):
        if not arrivals.tree:
            raise RuntimeError("The optimizer's state dict is empty. If only rank 0 has it, set broadcast_from_rank0")
        names = _names_in(model, optimizer, options)
        named = (forms.by_name if "param_groups" in arrivals.tree else forms.unflattened)(arrivals.tree, names)
        pairs, saved = list(zip(names, parameters_of(optimizer), strict=True)), named["state"]
        missing = [name for name, parameter in pairs if parameter.requires_grad and name not in saved]
        if options.strict and 0 < len(missing) < sum(parameter.requires_grad for _, parameter in pairs):
            raise RuntimeError(f"No optimizer state was saved for {missing}. If that is intended, pass strict=False")
        groups = arrivals.fitted(forms.regrouped(named["param_groups"], optimizer.param_groups, names), None)
        entries = Entries(model, dict(pairs))
        arriving = ((name, arrivals.fitted(saved[name], parameter)) for name, parameter in pairs if name in saved)
        counts = entries.counts_in(saved)
        state = {name: entries.local(name, entry, counts) for name, entry in arriving}
        optimizer.load_state_dict({"state": state, "param_groups": groups})


def get_state_dict(
    model: Module,
    optimizers: _Optimizers,
    *,
    submodules: set[Module] | None = None,
    options: StateDictOptions | None = None,
) -> tuple[_State, _State]:
    return (
        get_model_state_dict(model, submodules=submodules, options=options),
        get_optimizer_state_dict(model, optimizers, submodules=submodules, options=options),
    )


def set_state_dict(
    model: Module,
    optimizers: _Optimizers,
    *,
    model_state_dict: _State,
    optim_state_dict: _State,
    options: StateDictOptions | None = None,
) -> _IncompatibleKeys:
    set_optimizer_state_dict(model, optimizers, optim_state_dict, options=options)
    if not model_state_dict and not _checked(options).broadcast_from_rank0:
        return _IncompatibleKeys([], [])  # Only the optimizers were to be loaded.
    return set_model_state_dict(model, model_state_dict, options=options)

"""The state of a model and its optimizers by parameter name, the same however the model is wrapped or sharded."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import zeros_like
from clorch.distributed._lockstep import parameters_of
from clorch.distributed.checkpoint._trees import Arrivals, exported
from clorch.distributed.fsdp import FSDPModule
from clorch.distributed.tensor import DTensor
from clorch.nn import Module
from clorch.nn.modules._state import _IncompatibleKeys
from clorch.nn.parallel import DistributedDataParallel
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


def _checked(options: StateDictOptions | None, submodules: Any = None) -> StateDictOptions:
    options = options or StateDictOptions()
    if options.broadcast_from_rank0 and not options.full_state_dict:
        raise ValueError("Only whole tensors can be broadcast, so broadcast_from_rank0 needs full_state_dict=True")
    for name in ("keep_submodule_prefixes", "flatten_optimizer_state_dict", "dsd_fqn_modifiers"):
        if getattr(options, name) != getattr(StateDictOptions, name):
            raise NotImplementedError(f"clorch supports only the default of the option {name}")
    if submodules:
        raise NotImplementedError("`submodules` is not supported. Pass the submodule itself, or filter the result")
    return options


def _plain_name(model: Any, key: str) -> str:
    """The key without the steps that DistributedDataParallel and `compile` add."""
    kept = []
    for step in key.split("."):
        if step != "_orig_mod" and not (isinstance(model, DistributedDataParallel) and step == "module"):
            kept.append(step)
        model = getattr(model, "_modules", {}).get(step)
    return ".".join(kept)


def _named_parameters(model: Module) -> Iterator[tuple[str, Tensor]]:
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.reshard()
    return ((_plain_name(model, key), parameter) for key, parameter in model.named_parameters())


def get_model_state_dict(
    model: Module, *, submodules: set[Module] | None = None, options: StateDictOptions | None = None
) -> _State:
    options = _checked(options, submodules)
    state = {_plain_name(model, key): value for key, value in model.state_dict().items()}
    for name, parameter in _named_parameters(model) if options.ignore_frozen_params else ():
        if not parameter.requires_grad:
            state.pop(name, None)
    found: _State = exported(state, options.full_state_dict, options.cpu_offload)
    return found


def set_model_state_dict(
    model: Module, model_state_dict: _State, *, options: StateDictOptions | None = None
) -> _IncompatibleKeys:
    """Load whole or sharded tensors. A model on the meta device takes them as its own."""
    options = _checked(options)
    arrivals, present = Arrivals(model_state_dict, options.broadcast_from_rank0), model.state_dict()
    keys = {_plain_name(model, key): key for key in present}
    state = {
        keys.get(name, name): arrivals.fitted(value, present.get(keys.get(name)))
        for name, value in arrivals.tree.items()
    }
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


def _names_in(model: Module, optimizer: Optimizer) -> list[str]:
    names = {parameter: name for name, parameter in _named_parameters(model)}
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
    """The optimizers' state dicts as one, with names in place of positions."""
    options = _checked(options, submodules)
    state: _State = {}
    groups = []
    for optimizer in _listed(optimizers):
        names = _names_in(model, optimizer)
        _init_optim_state(optimizer)
        own = optimizer.state_dict()
        state |= {names[key] if isinstance(key, int) else key: value for key, value in own["state"].items()}
        groups += [group | {"params": [names[at] for at in group["params"]]} for group in own["param_groups"]]
    found: _State = exported({"state": state, "param_groups": groups}, options.full_state_dict, options.cpu_offload)
    return found


def _saved_group(saved: list[_State], names: list[str], present: _State) -> _State:
    for group in saved:
        if not set(names).isdisjoint(group["params"]):
            return group | {"params": names}
    if names:
        raise ValueError(f"No saved parameter group holds any of {names}")
    return present | {"params": names}


def set_optimizer_state_dict(
    model: Module, optimizers: _Optimizers, optim_state_dict: _State, *, options: StateDictOptions | None = None
) -> None:
    """Load what `get_optimizer_state_dict` gave, whole or sharded."""
    options = _checked(options)
    arrivals = Arrivals(optim_state_dict, options.broadcast_from_rank0)
    saved = arrivals.tree["state"]
    saved_groups = arrivals.fitted(arrivals.tree["param_groups"], None)
    for optimizer in _listed(optimizers):
        names = _names_in(model, optimizer)
        pairs = list(zip(names, parameters_of(optimizer), strict=True))
        missing = [name for name, parameter in pairs if parameter.requires_grad and name not in saved]
        if options.strict and 0 < len(missing) < sum(parameter.requires_grad for _, parameter in pairs):
            raise RuntimeError(f"No optimizer state was saved for {missing}. If that is intended, pass strict=False")
        state = {name: arrivals.fitted(saved[name], parameter) for name, parameter in pairs if name in saved}
        remaining = iter(names)
        groups = [
            _saved_group(saved_groups, [next(remaining) for _ in group["params"]], group)
            for group in optimizer.param_groups
        ]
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
    return set_model_state_dict(model, model_state_dict, options=options)

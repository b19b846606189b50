"""An optimizer's state by parameter name and in the parameters' own shapes, and the way back to this rank's parts."""

from __future__ import annotations

import collections
import enum
from collections.abc import Callable, Iterable
from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch.distributed import broadcast_object_list, get_rank
from clorch.distributed.fsdp._first.entries import Entries
from clorch.distributed.fsdp._first.model_state import ModelState
from clorch.distributed.fsdp._first.wrapper import Wrapper, clean_name
from clorch.distributed.fsdp.api import FullOptimStateDictConfig, OptimStateDictConfig, ShardedOptimStateDictConfig
from clorch.nn import Module

_State = dict[str, Any]


class OptimStateKeyType(enum.Enum):
    PARAM_NAME = 1
    PARAM_ID = 2


def _groups_of(model: Module, optim: Any, optim_input: Iterable[Any] | None) -> list[list[Tensor]]:
    """The parameters of each group: the optimizer's, those that it was made from, or else the model's."""
    given = list(model.parameters() if optim_input is None else optim_input) if optim is None else optim.param_groups
    return [list(group["params"]) for group in given] if given and isinstance(given[0], dict) else [given]


def _named(model: Module, groups: list[list[Tensor]]) -> dict[str, Tensor]:
    """The groups' parameters, in the order in which an optimizer numbers them."""
    names = {parameter: clean_name(name) for name, parameter in model.named_parameters()}
    if not all(parameter in names for group in groups for parameter in group):
        raise KeyError("The optimizer holds a parameter that the model lacks")
    return {names[parameter]: parameter for group in groups for parameter in group}


def _rekeyed(state_dict: _State, new_key: Callable[[Any], Any]) -> _State:
    rekeyed = state_dict | {"state": {new_key(key): value for key, value in state_dict["state"].items()}}
    if "param_groups" in state_dict:
        rekeyed["param_groups"] = [
            each | {"params": [*map(new_key, each["params"])]} for each in rekeyed["param_groups"]
        ]
    return rekeyed


class _NoStateYet(dict[str, Any]):
    """A new optimizer's sharded state. accelerate loads a checkpoint into it, so `checkpoint.load` fills it."""

    _placed_like: dict[str, Tensor]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return collections.OrderedDict, (), None, None, iter(self.items())


def exported(model: Module, state_dict: _State, groups: list[list[Tensor]], config: OptimStateDictConfig) -> _State:
    parameters, wrappers = _named(model, groups), Wrapper.fsdp_modules(model)
    entries, names, is_full = Entries(model, parameters), list(parameters), isinstance(config, FullOptimStateDictConfig)
    is_kept = not (getattr(config, "rank0_only", False) and (wrappers[0].rank if wrappers else get_rank()))
    result = _rekeyed(state_dict, lambda key: names[key] if isinstance(key, int) else key)
    for name in filter(result["state"].__contains__, names):
        entry = entries.spread(name, result["state"][name], is_full)
        result["state"][name] = None if not is_kept else _on_cpu(entry) if config.offload_to_cpu else entry
    if not result["state"] and not is_full:
        result["state"] = empty = _NoStateYet()
        empty._placed_like = {name: part.sharded_of(part.parameter) for name, part in entries.parts.items()}
    return result if is_kept else {}


def _on_cpu(tree: Any) -> Any:
    return trees.mapped_where(Tensor, lambda tensor: tensor.cpu(), tree)


def _from_rank0(value: Any, group: Any) -> Any:
    message = [_on_cpu(value)]
    broadcast_object_list(message, group=group, group_src=0)
    return message[0]


def imported(model: Module, saved: Any, groups: list[list[Tensor]], from_rank0: bool, group: Any = None) -> _State:
    """What the optimizer's `load_state_dict` takes. With `from_rank0`, one parameter's state travels at a time."""
    parameters = _named(model, groups)
    entries, has_it = Entries(model, parameters), not from_rank0 or get_rank(group) == 0
    outline, counts = None, set()
    if has_it and saved and "state" in saved:
        outline, counts = saved | {"state": dict.fromkeys(saved["state"])}, entries.counts_in(saved["state"])
    outline, counts = _from_rank0((outline, counts), group) if from_rank0 else (outline, counts)
    if outline is None:
        raise ValueError("This is no optimizer's state dict: it has no 'state'. If only rank 0 has it, set rank0_only")
    if any(isinstance(key, int) for key in outline["state"]):
        raise ValueError("The optimizer's state has numbers for keys. Give it names with rekey_optim_state_dict()")
    numbers, state = {name: number for number, name in enumerate(parameters)}, {}
    for name in outline["state"]:
        entry = saved["state"][name] if has_it else None
        state[numbers.get(name, name)] = entries.local(name, _from_rank0(entry, group) if from_rank0 else entry, counts)
    result: _State = outline | {"state": state}
    if "param_groups" in outline:
        result["param_groups"] = _numbered_groups(outline["param_groups"], groups, list(parameters))
    return result


def _numbered_groups(saved: list[_State], groups: list[list[Tensor]], names: list[str]) -> list[_State]:
    if len(saved) != len(groups):
        raise ValueError(f"The optimizer has {len(groups)} parameter groups, but {len(saved)} were saved")
    numbered, start = [], 0
    for settings, group in zip(saved, groups, strict=True):
        own = range(start, start := start + len(group))
        if differing := {names[number] for number in own} ^ set(settings["params"]):
            raise ValueError(f"A saved parameter group and the optimizer's differ in {sorted(map(str, differing))}")
        numbered.append(settings | {"params": list(own)})
        if "param_names" in settings:
            saved_names = dict(zip(settings["params"], settings["param_names"], strict=False))
            numbered[-1]["param_names"] = [saved_names[names[number]] for number in own]
    return numbered


def _config_of(model: Module) -> OptimStateDictConfig:
    settings = ModelState.get_state_dict_type(model)
    return FullOptimStateDictConfig() if settings is None else settings.optim_state_dict_config


class OptimizerState:
    """All ranks must call these, except `rekey_optim_state_dict`. Parts are gathered over the ranks that hold them."""

    @staticmethod
    def optim_state_dict(
        model: Module, optim: Any, optim_state_dict: _State | None = None, group: Any = None
    ) -> _State:
        """`optim.state_dict()` by name, whole or sharded as `set_state_dict_type` says."""
        own = optim.state_dict() if optim_state_dict is None else optim_state_dict
        return exported(model, own, _groups_of(model, optim, None), _config_of(model))

    @staticmethod
    def optim_state_dict_to_load(
        model: Module,
        optim: Any,
        optim_state_dict: _State | None,
        is_named_optimizer: bool = False,
        load_directly: bool = False,
        group: Any = None,
    ) -> _State:
        """What `optim_state_dict` gave, in the form that `optim.load_state_dict` takes."""
        groups, from_rank0 = _groups_of(model, optim, None), getattr(_config_of(model), "rank0_only", False)
        result = imported(model, optim_state_dict, groups, from_rank0, group)
        if is_named_optimizer:
            names = list(_named(model, groups))
            result = _rekeyed(result, lambda key: names[key] if isinstance(key, int) else key)
        if load_directly:
            optim.load_state_dict(result)
        return result

    @staticmethod
    def full_optim_state_dict(
        model: Module, optim: Any, optim_input: Any = None, rank0_only: bool = True, group: Any = None
    ) -> _State:
        config = FullOptimStateDictConfig(rank0_only=rank0_only)
        return exported(model, optim.state_dict(), _groups_of(model, optim, optim_input), config)

    @staticmethod
    def sharded_optim_state_dict(model: Module, optim: Any, group: Any = None) -> _State:
        return exported(model, optim.state_dict(), _groups_of(model, optim, None), ShardedOptimStateDictConfig())

    @staticmethod
    def shard_full_optim_state_dict(
        full_optim_state_dict: _State, model: Module, optim_input: Any = None, optim: Any = None
    ) -> _State:
        return imported(model, full_optim_state_dict, _groups_of(model, optim, optim_input), False)

    @staticmethod
    def scatter_full_optim_state_dict(
        full_optim_state_dict: _State | None,
        model: Module,
        optim_input: Any = None,
        optim: Any = None,
        group: Any = None,
    ) -> _State:
        """Only rank 0's state dict is read."""
        return imported(model, full_optim_state_dict, _groups_of(model, optim, optim_input), True, group)

    @staticmethod
    def flatten_sharded_optim_state_dict(sharded_optim_state_dict: _State, model: Module, optim: Any) -> _State:
        return imported(model, sharded_optim_state_dict, _groups_of(model, optim, None), False)

    @staticmethod
    def rekey_optim_state_dict(
        optim_state_dict: _State,
        optim_state_key_type: OptimStateKeyType,
        model: Module,
        optim_input: Any = None,
        optim: Any = None,
    ) -> _State:
        """Change the keys from names to the numbers that an optimizer of `model` gives them, or back."""
        if not isinstance(optim_state_key_type, OptimStateKeyType):
            raise AssertionError(f"Expected an OptimStateKeyType, but got {optim_state_key_type!r}")
        if len({type(key) for key in optim_state_dict["state"]}) > 1:
            raise ValueError(f"The state has both names and numbers for keys: {list(optim_state_dict['state'])}")
        names = list(_named(model, _groups_of(model, optim, optim_input)))
        if optim_state_key_type is OptimStateKeyType.PARAM_NAME:
            return _rekeyed(optim_state_dict, lambda key: names[key] if isinstance(key, int) else key)
        numbers = {name: number for number, name in enumerate(names)}
        return _rekeyed(optim_state_dict, lambda key: key if isinstance(key, int) else numbers[key])

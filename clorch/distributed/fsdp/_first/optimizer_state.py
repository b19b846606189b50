"""An optimizer's state by parameter name and in the parameters' own shapes, and the way back to this rank's parts."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch.distributed import broadcast_object_list, get_rank
from clorch.distributed.fsdp._first.model_state import ModelState
from clorch.distributed.fsdp._first.parts import Part, whole_shape
from clorch.distributed.fsdp._first.wrapper import Wrapper, clean_name, parts_in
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


def _is_spread(part: Part, tensor: Tensor, shape: tuple[int, ...], name: str) -> bool:
    """Whether a tensor of state has an element for each of the parameter's, whose shape is `shape`."""
    if tensor.ndim == 0:
        return False
    if tensor.shape != shape and part.is_divided:
        raise ValueError(
            f"The optimizer's state for '{name}' holds a tensor of shape {list(tensor.shape)}. Only numbers and "
            f"tensors of the parameter's shape, {list(shape)}, can be moved between a whole and its parts"
        )
    return tensor.shape == shape


def exported(model: Module, state_dict: _State, groups: list[list[Tensor]], config: OptimStateDictConfig) -> _State:
    parts, parameters, is_full = parts_in(model), _named(model, groups), isinstance(config, FullOptimStateDictConfig)
    wrappers = Wrapper.fsdp_modules(model)
    is_kept = not (getattr(config, "rank0_only", False) and (wrappers[0].rank if wrappers else get_rank()))
    names = list(parameters)
    result = _rekeyed(state_dict, lambda key: names[key] if isinstance(key, int) else key)

    def export(tensor: Tensor) -> Tensor | None:
        if part is not None and _is_spread(part, tensor, part.local_shape, name):
            tensor = part.whole_of(tensor) if is_full else part.sharded_of(tensor)
        else:
            tensor = tensor.detach().clone()
        return None if not is_kept else tensor.cpu() if config.offload_to_cpu else tensor

    for name, parameter in parameters.items():
        if name in result["state"]:
            part = parts.get(parameter)
            result["state"][name] = trees.mapped_where(Tensor, export, result["state"][name])
    return result if is_kept else {}


def _from_rank0(value: Any, group: Any) -> Any:
    message = [trees.mapped_where(Tensor, Tensor.cpu, value)]
    broadcast_object_list(message, group=group, group_src=0)
    return message[0]


def _counts(state: _State, parameters: dict[str, Tensor]) -> set[str]:
    """The kinds of state that are one number for a whole parameter. A scalar parameter's shapes do not tell."""
    entries = [state[name] for name, parameter in parameters.items() if name in state and whole_shape(parameter)]
    return {"step", *(kind for entry in entries for kind, value in entry.items() if getattr(value, "ndim", 1) == 0)}


def imported(model: Module, saved: Any, groups: list[list[Tensor]], from_rank0: bool, group: Any = None) -> _State:
    """What the optimizer's `load_state_dict` takes. With `from_rank0`, one parameter's state travels at a time."""
    parts, parameters = parts_in(model), _named(model, groups)
    has_it = not from_rank0 or get_rank(group) == 0
    outline, counts = None, None
    if has_it and saved and "state" in saved:
        outline, counts = saved | {"state": dict.fromkeys(saved["state"])}, _counts(saved["state"], parameters)
    outline, counts = _from_rank0((outline, counts), group) if from_rank0 else (outline, counts)
    if outline is None:
        raise ValueError("This is no optimizer's state dict: it has no 'state'. If only rank 0 has it, set rank0_only")
    if any(isinstance(key, int) for key in outline["state"]):
        raise ValueError("The optimizer's state has numbers for keys. Give it names with rekey_optim_state_dict()")
    numbers, state = {name: number for number, name in enumerate(parameters)}, {}

    def fit(tensor: Tensor) -> Tensor:
        if part is not None and (_is_spread(part, tensor, part.shape, name) if part.shape else kind not in counts):
            tensor = part.local_of(tensor.detach())
        return tensor.clone()

    for name in outline["state"]:
        entry = saved["state"][name] if has_it else None
        entry, part = _from_rank0(entry, group) if from_rank0 else entry, parts.get(parameters.get(name))
        if name in numbers:
            state[numbers[name]] = {}
            for kind, value in entry.items():
                state[numbers[name]][kind] = trees.mapped_where(Tensor, fit, value)
        elif name not in {each for saved_group in outline.get("param_groups", ()) for each in saved_group["params"]}:
            state[name] = entry  # State that belongs to no parameter.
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

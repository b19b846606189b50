"""`fully_shard`: which parameters a call takes, and the checks of its arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.checks import wrap_dim
from clorch.distributed.device_mesh import DeviceMesh, _default_mesh
from clorch.distributed.fsdp._between_devices import BetweenDevices
from clorch.distributed.fsdp._between_ranks import BetweenRanks
from clorch.distributed.fsdp._module import FSDPModule, sharded_class
from clorch.distributed.fsdp._policies import CPUOffloadPolicy, MixedPrecisionPolicy, OffloadPolicy
from clorch.distributed.fsdp._unit import Exchange, Place, Unit
from clorch.distributed.tensor.placement_types import Shard
from clorch.nn import Module, ModuleDict, ModuleList


def fully_shard(
    module: Any,
    *,
    mesh: DeviceMesh | None = None,
    reshard_after_forward: bool | int | None = None,
    shard_placement_fn: Callable[[Any], Shard | None] | None = None,
    mp_policy: MixedPrecisionPolicy = MixedPrecisionPolicy(),  # noqa: B008
    offload_policy: OffloadPolicy = OffloadPolicy(),  # noqa: B008
    ignored_params: Collection[Tensor] | None = None,
    dp_mesh_dims: Any = None,
) -> Any:
    """Shard those parameters of a module, or of a list of modules, that no earlier call took. Returns `module`.

    Call it on the inner modules first. With a 2-D mesh, the first dimension holds replicas.
    """
    if dp_mesh_dims is not None:
        raise NotImplementedError("fully_shard() takes no dp_mesh_dims. Pass the mesh's data parallel part as `mesh`")
    roots, mesh = _checked_roots(module), mesh or _default_mesh()
    if mesh.ndim > 2:
        raise ValueError(f"fully_shard() needs a mesh of one or two dimensions, but got {mesh}")
    reshards = _reshards(reshard_after_forward, mesh.size(-1))
    modules = list(dict.fromkeys(each for root in roots for each in _unsharded_modules(root)))
    places = _parameter_places(modules, set(ignored_params or ()))
    exchange = _exchange(mesh, functools.partial(_chosen_dim, shard_placement_fn), offload_policy)
    unit = Unit(roots, list(places.values()), exchange, mp_policy, reshards)
    for parameter in (*places, *unit.shards):
        parameter._is_taken_by_fsdp = True
    for each in modules:
        _manage(each, unit)
    for root in roots:
        for inner in root.modules():
            if isinstance(inner, FSDPModule) and inner._fsdp_unit is not unit:
                inner._fsdp_unit.is_root = False
        root.register_load_state_dict_post_hook(lambda module, keys: unit.adopt())
        kind: type = type(root)
        root.__class__ = sharded_class(kind)
        vars(root)["_fsdp_unit"] = unit
    return module


def _checked_roots(given: Any) -> list[Module]:
    modules = list(given) if isinstance(given, list | tuple) else [given]
    for module in modules:
        if not isinstance(module, Module):
            raise ValueError(f"fully_shard() takes a module or a list of modules, not {type(module).__name__}")
        if isinstance(module, ModuleList | ModuleDict) and type(module).forward is Module.forward:
            raise ValueError(f"A {type(module).__name__} is never called, so it cannot be sharded. Shard its modules")
        if isinstance(module, FSDPModule):
            raise AssertionError(f"This {type(module).__name__} is sharded already")
    inner = {each for module in modules for each in module.modules() if each is not module}
    return [module for module in dict.fromkeys(modules) if module not in inner]


def _reshards(choice: Any, size: int) -> bool | None:
    if choice is None or isinstance(choice, bool):
        return choice
    if not isinstance(choice, int) or choice < 1 or size % choice:
        raise ValueError(f"reshard_after_forward is a bool, None or a divisor of {size}, not {choice!r}")
    return choice > 1


def _unsharded_modules(module: Module) -> Iterator[Module]:
    if not isinstance(module, FSDPModule):
        yield module
        for child in module.children():
            yield from _unsharded_modules(child)


def _parameter_places(modules: Sequence[Module], ignored: set[Tensor]) -> dict[Tensor, list[Place]]:
    places: dict[Tensor, list[Place]] = {}
    for module in modules:
        for name, parameter in module._parameters.items():
            if parameter is None or parameter in ignored:
                continue
            if not parameter.shape:
                raise ValueError(f"The parameter '{name}' has no dimension to shard. Give it the shape (1,)")
            if getattr(parameter, "_is_taken_by_fsdp", False):
                raise ValueError(
                    f"An earlier call of fully_shard() took '{name}' of this {type(module).__name__}. Shard the "
                    "modules that share a parameter in one call, as a list or through their common parent"
                )
            places.setdefault(parameter, []).append((module, name))
    return places


def _chosen_dim(choose: Callable[[Any], Any] | None, parameter: Tensor) -> int:
    placement = None if choose is None else choose(parameter)
    if placement is not None and not isinstance(placement, Shard):
        raise ValueError(f"shard_placement_fn returns a Shard or None, not {placement!r}")
    return 0 if placement is None else wrap_dim(placement.dim, parameter.ndim)


def _exchange(mesh: DeviceMesh, choose_dim: Callable[[Any], int], offload_policy: OffloadPolicy) -> Exchange:
    offloads = isinstance(offload_policy, CPUOffloadPolicy)
    if offloads and mesh._is_local:
        raise NotImplementedError("CPUOffloadPolicy needs a mesh of ranks, and this one holds local devices")
    return BetweenDevices(mesh, choose_dim) if mesh._is_local else BetweenRanks(mesh, choose_dim, offloads)


def _manage(module: Module, unit: Unit) -> None:
    for buffer in module.buffers(recurse=False):
        if not buffer.is_meta:
            buffer.data = buffer.data.to(unit.exchange.device)
    module.register_state_dict_pre_hook(lambda *arguments: unit.reshard())
    module.register_load_state_dict_pre_hook(lambda *arguments: unit.reshard())


def register_fsdp_forward_method(module: Any, method_name: str) -> None:
    """Have a method of a sharded module gather the parameters, as a call of the module does."""
    if not isinstance(module, FSDPModule):
        return
    if not hasattr(module, method_name):
        raise ValueError(f"{type(module).__name__} has no method '{method_name}'")
    method = getattr(module, method_name)

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        return module._fsdp_unit.call(module, method, args, kwargs)

    setattr(module, method_name, call)

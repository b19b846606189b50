"""What happens to a module before it is sharded: which parameters count, and how they come by their values."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import empty
from clorch._runtime.ir import devices, dtypes
from clorch.autograd.grad_mode import no_grad
from clorch.distributed import broadcast
from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.fsdp._first.parts import Place, is_sharded, whole_shape
from clorch.distributed.fsdp._first.wrapper import Wrapper
from clorch.distributed.tensor import DTensor
from clorch.nn import Module, Parameter
from clorch.utils import swap_tensors


def ignored_by(modules: Iterable[Any] | None, states: Iterable[Any] | None) -> tuple[set[Module], set[Tensor]]:
    """The modules and the parameters that `ignored_modules` or `ignored_states` leave alone."""
    if modules is not None and states is not None:
        raise ValueError("Pass either ignored_modules or ignored_states, not both")
    given = list(modules if modules is not None else states if states is not None else ())
    if states is not None and all(isinstance(each, Parameter) for each in given):
        return set(), set(given)
    if not all(isinstance(each, Module) for each in given):
        kinds = sorted({type(each).__name__ for each in given})
        raise ValueError(f"What is ignored must be all modules or, in ignored_states, all parameters, but got {kinds}")
    if any(isinstance(each, Wrapper) for each in given):
        raise ValueError("A module that is wrapped already cannot be ignored")
    inside = {each for module in given for each in module.modules()}
    return inside, {parameter for module in given for parameter in module.parameters()}


def managed_modules(root: Module, ignored: Collection[Module]) -> list[Module]:
    """Level by level, without those that are ignored or have a wrapper of their own."""
    found: dict[Any, Any] = {}
    waiting = [root]
    for module in waiting:
        if module not in found and module not in ignored and not isinstance(module, Wrapper):
            found[module] = None
            waiting += module.children()
    return list(found)


def places_of(modules: Sequence[Module], ignored: Collection[Tensor]) -> dict[Tensor, list[Place]]:
    places: dict[Tensor, list[Place]] = {}
    for module in modules:
        for name, parameter in module._parameters.items():
            if parameter is None or parameter in ignored:
                continue
            if isinstance(parameter, DTensor):
                raise NotImplementedError(
                    f"The parameter '{name}' is a DTensor already. To combine shardings, use fully_shard instead"
                )
            places.setdefault(parameter, []).append((module, name))
    return places


def compute_device(device_id: Any, module: Module, mesh: DeviceMesh | None) -> devices.device:
    if device_id is not None:
        return devices.resolve(device_id)
    if mesh is not None:
        return devices.resolve(mesh.device_type)
    on_gpus = (parameter.device for parameter in module.parameters() if parameter.is_cuda)
    return next(on_gpus, None) or devices.resolve("cuda" if devices.gpu_count() else "cpu")


def _buffers_of(modules: Sequence[Module]) -> list[Tensor]:
    return list(dict.fromkeys(buffer for module in modules for buffer in module.buffers(recurse=False)))


def materialize(
    modules: Sequence[Module], places: dict[Tensor, list[Place]], device: devices.device, initialize: Any
) -> None:
    """Give values to modules on the meta device. Their parameters stay the same objects, so tied ones stay tied."""
    if not any(tensor.is_meta for tensor in (*places, *_buffers_of(modules))):
        return
    if initialize is not None and not callable(initialize):
        raise ValueError(f"param_init_fn must be callable, but got {type(initialize).__name__}")
    for parameter in filter(is_sharded, places):  # Another wrapper has it, and the values drawn here are dropped.
        blank = empty(whole_shape(parameter), dtype=parameter.dtype, device="meta")
        _put(Parameter(blank, parameter.requires_grad), places[parameter])
    with no_grad():
        for module in modules:
            if initialize is not None:
                initialize(module)
            elif [*module.parameters(recurse=False), *module.buffers(recurse=False)]:
                _reset(module, device)
    for parameter, own in places.items():
        made = own[-1][0]._parameters[own[-1][1]]
        if made is None or made.is_meta:
            raise RuntimeError(f"param_init_fn left '{own[-1][1]}' of {type(own[-1][0]).__name__} on the meta device")
        if made is not parameter and not is_sharded(parameter):
            twin = Parameter(made.detach(), made.requires_grad)
            vars(twin).update(vars(parameter) | vars(made))
            swap_tensors(parameter, twin)
        _put(parameter, own)


def _put(parameter: Any, places: Sequence[Place]) -> None:
    for module, name in places:
        module._parameters[name] = parameter


def _reset(module: Module, device: devices.device) -> None:
    if not hasattr(module, "reset_parameters"):
        raise AttributeError(
            f"{type(module).__name__} is on the meta device and has no reset_parameters(). Add one, or pass "
            "param_init_fn"
        )
    module.to_empty(device=device, recurse=False).reset_parameters()


def move_buffers(modules: Sequence[Module], device: devices.device) -> None:
    for buffer in _buffers_of(modules):
        buffer.data = buffer.data.to(device)


def take_first_ranks_values(
    modules: Sequence[Module], parameters: Iterable[Tensor], mesh: DeviceMesh, device: devices.device
) -> None:
    for tensor in (*(each for each in parameters if not is_sharded(each)), *_buffers_of(modules)):
        values = tensor.detach().to(device)
        for group in mesh.get_all_groups():
            if group.size() > 1:
                broadcast(values, group=group, group_src=0)
        tensor.data = values


def converted(tree: Any, dtype: dtypes.dtype) -> Any:
    """With its floating point tensors in `dtype`."""
    return trees.mapped_where(Tensor, lambda each: each.to(dtype) if each.is_floating_point() else each, tree)


def keep_in_full_precision(modules: Collection[Module]) -> None:
    """Have modules compute in float32 among others that do not, and hand on the dtype that they were given."""
    if modules:
        kinds = sorted({type(module).__name__ for module in modules})
        warnings.warn(f"Each of {kinds} gets a wrapper of its own, without mixed precision", stacklevel=4)
    for module in modules:
        widen, narrow = _precision_hooks()
        module.register_forward_pre_hook(widen)
        module.register_forward_hook(narrow)


def _precision_hooks() -> tuple[Callable[..., Any], Callable[..., Any]]:
    given: list[dtypes.dtype] = []

    def widen(module: Module, args: Any) -> Any:
        given[:] = [each.dtype for each in trees.leaves(args) if isinstance(each, Tensor) and each.is_floating_point()]
        return converted(args, dtypes.float32)

    return widen, lambda module, args, output: converted(output, given[-1]) if given else output

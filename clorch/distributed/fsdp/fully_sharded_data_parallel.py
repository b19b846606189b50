"""`FullyShardedDataParallel`, the first FSDP's wrapper. `fully_shard` does its gathering and reducing."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from clorch import cuda
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import empty, zeros
from clorch._runtime.ir import devices, dtypes
from clorch.distributed import all_gather_into_tensor
from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.fsdp._first import meshes, preparing
from clorch.distributed.fsdp._first.carrier import Carrier
from clorch.distributed.fsdp._first.flat import EndToEnd
from clorch.distributed.fsdp._first.model_state import ModelState, warn_of_parts
from clorch.distributed.fsdp._first.optimizer_state import OptimizerState, OptimStateKeyType
from clorch.distributed.fsdp._first.parts import Part
from clorch.distributed.fsdp._first.wrapper import outermost_wrappers, parts_in
from clorch.distributed.fsdp._policies import CPUOffloadPolicy, MixedPrecisionPolicy, OffloadPolicy
from clorch.distributed.fsdp.api import BackwardPrefetch, CPUOffload, MixedPrecision, ShardingStrategy
from clorch.distributed.fsdp.wrap import _chosen_by, _wrap_inside
from clorch.nn import Module
from clorch.nn.utils import clip_grads_with_norm_, get_total_norm

__all__ = ["FullyShardedDataParallel", "OptimStateKeyType"]

_RESHARDING = (ShardingStrategy.FULL_SHARD, ShardingStrategy.HYBRID_SHARD)


class FullyShardedDataParallel(ModelState, OptimizerState):
    """Divides a module's parameters between ranks, and gathers them while the module runs.

    Between passes, each parameter holds this rank's part, flattened. `backward_prefetch`, `forward_prefetch` and
    `limit_all_gathers` are speed hints. The parameters are the original objects, whatever `use_orig_params` says.
    """

    def __init__(
        self,
        module: Module,
        process_group: Any = None,
        sharding_strategy: ShardingStrategy | None = None,
        cpu_offload: CPUOffload | None = None,
        auto_wrap_policy: Any = None,
        backward_prefetch: BackwardPrefetch | None = BackwardPrefetch.BACKWARD_PRE,
        mixed_precision: MixedPrecision | None = None,
        ignored_modules: Iterable[Module] | None = None,
        param_init_fn: Callable[[Module], Any] | None = None,
        device_id: devices.DeviceLike | None = None,
        sync_module_states: bool = False,
        forward_prefetch: bool = False,
        limit_all_gathers: bool = True,
        use_orig_params: bool = False,
        ignored_states: Iterable[Any] | None = None,
        device_mesh: DeviceMesh | None = None,
    ) -> None:
        super().__init__()
        _require(module, Module, "module")
        self.sharding_strategy = _require(
            sharding_strategy or ShardingStrategy.FULL_SHARD, ShardingStrategy, "strategy"
        )
        self.cpu_offload = _require(cpu_offload or CPUOffload(), CPUOffload, "cpu_offload")
        self.mixed_precision = _require(mixed_precision or MixedPrecision(), MixedPrecision, "mixed_precision")
        self.backward_prefetch, self.forward_prefetch = backward_prefetch, forward_prefetch
        self.limit_all_gathers, self._use_orig_params = limit_all_gathers, use_orig_params
        if self.mixed_precision.keep_low_precision_grads and self.mixed_precision.param_dtype is not None:
            raise NotImplementedError("A gradient always has its parameter's dtype. Drop keep_low_precision_grads")
        if self.sharding_strategy in meshes.HYBRID and process_group is device_mesh is auto_wrap_policy is None:
            raise ValueError(f"{self.sharding_strategy.name} needs process_group, device_mesh or auto_wrap_policy")
        self._ignored_modules, self._ignored_params = preparing.ignored_by(ignored_modules, ignored_states)
        self.compute_device = preparing.compute_device(device_id, module, device_mesh)
        if self.compute_device.type == "cuda":
            cuda.set_device(self.compute_device)
        mesh = meshes.mesh_for(self.sharding_strategy, process_group, device_mesh, self.compute_device.type)
        self._device_mesh = device_mesh
        self.process_group = mesh.get_group(0 if self.sharding_strategy is ShardingStrategy.NO_SHARD else -1)
        self.rank, self.world_size = self.process_group.rank(), self.process_group.size()
        if auto_wrap_policy is not None:
            inherited = {
                "process_group": process_group,
                "sharding_strategy": sharding_strategy,
                "cpu_offload": cpu_offload,
                "backward_prefetch": backward_prefetch,
                "mixed_precision": mixed_precision,
                "param_init_fn": param_init_fn,
                "device_id": device_id,
                "sync_module_states": sync_module_states,
                "forward_prefetch": forward_prefetch,
                "limit_all_gathers": limit_all_gathers,
                "use_orig_params": use_orig_params,
                "ignored_states": self._ignored_modules or self._ignored_params,
                "device_mesh": device_mesh,
            }
            if self.sharding_strategy in meshes.HYBRID and device_mesh is None:
                inherited["process_group"] = mesh.get_group(1), mesh.get_group(0)
            self._wrap_inner_modules(module, auto_wrap_policy, inherited)
        self._fsdp_wrapped_module = module
        self._shard(mesh, param_init_fn, sync_module_states)

    def _wrap_inner_modules(self, module: Module, policy: Any, inherited: dict[str, Any]) -> None:
        if self.fsdp_modules(module):
            raise ValueError("auto_wrap_policy needs a module without wrappers, but this one holds some already")
        chosen = _chosen_by(policy, module, inherited, self._ignored_modules, self._ignored_params)
        if inherited["mixed_precision"] is not None:
            kinds = tuple(self.mixed_precision._module_classes_to_ignore)
            inside = preparing.managed_modules(module, self._ignored_modules)[1:]
            exact = [each for each in inside if isinstance(each, kinds)]
            chosen |= {each: chosen.get(each, inherited) | {"mixed_precision": None} for each in exact}
            preparing.keep_in_full_precision(exact)
        _wrap_inside(module, chosen, FullyShardedDataParallel)

    def _shard(self, mesh: DeviceMesh, initialize: Any, syncs: bool) -> None:
        module, device, precision = self._fsdp_wrapped_module, self.compute_device, self.mixed_precision
        modules = preparing.managed_modules(module, self._ignored_modules)
        places = preparing.places_of(modules, self._ignored_params)
        preparing.materialize(modules, places, device, initialize)
        preparing.move_buffers(modules, device)
        if syncs:
            preparing.take_first_ranks_values(modules, places, mesh, device)
        offloads = self.cpu_offload.offload_params
        parts = [Part(parameter, own, mesh, devices.CPU if offloads else device) for parameter, own in places.items()]
        carrier = Carrier(parts, [wrapper._carrier for wrapper in outermost_wrappers(module)])
        carrier.shard(
            mesh=mesh,
            reshard_after_forward=None if self.sharding_strategy in _RESHARDING else False,
            mp_policy=MixedPrecisionPolicy(precision.param_dtype, precision.reduce_dtype, cast_forward_inputs=False),
            offload_policy=CPUOffloadPolicy() if offloads else OffloadPolicy(),
        )
        self.__dict__["_carrier"] = carrier  # It stays out of `modules()`.
        module.register_state_dict_pre_hook(functools.partial(warn_of_parts, carrier))
        for each in modules if precision.buffer_dtype is not None else ():
            floats = {name: buffer for name, buffer in each.named_buffers(recurse=False) if buffer.is_floating_point()}
            self._buffer_dtypes |= {(each, name): buffer.dtype for name, buffer in floats.items()}

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        precision = self.mixed_precision
        if not self._carrier.is_summoned:
            for module, name in self._buffer_dtypes:
                buffer = module._buffers.get(name)
                if buffer is not None and buffer.dtype is not precision.buffer_dtype:
                    buffer.data = buffer.data.to(precision.buffer_dtype)
            casts = precision.cast_forward_inputs or (precision.cast_root_forward_inputs and self._is_root)
            if casts and precision.param_dtype is not None:
                args, kwargs = preparing.converted((args, kwargs), precision.param_dtype)
        return self._carrier.run(self._fsdp_wrapped_module, args, kwargs)

    def _require_root(self, method: str) -> None:
        if not self._is_root:
            raise RuntimeError(f"Call {method}() on the outermost wrapper, and not on one inside it")

    def no_sync(self) -> contextlib.AbstractContextManager[None]:
        """In the block, whole gradients add up on each rank. The first backward pass after it reduces them."""
        self._require_root("no_sync")
        return self._carrier.not_syncing()

    def clip_grad_norm_(self, max_norm: float, norm_type: float = 2.0) -> Tensor:
        """Clip by the norm of all ranks' parts together, which it returns. All ranks must call it."""
        self._require_root("clip_grad_norm_")
        parts, parameters = parts_in(self), list(self.parameters())
        by_group: dict[Any, list[Tensor]] = {}
        for parameter in parameters:
            part = parts.get(parameter)
            group = part.mesh.get_group(-1) if part is not None and part.is_divided else None
            if parameter.grad is not None:
                by_group.setdefault(group, []).append(parameter.grad)
        norms = [self._norm_over(group, grads, norm_type) for group, grads in by_group.items()]
        total = get_total_norm(norms, norm_type) if norms else zeros((), device=self.compute_device)
        clip_grads_with_norm_(parameters, max_norm, total)
        kinds = {grad.dtype for grads in by_group.values() for grad in grads}
        return total.to(kinds.pop().to_real()) if len(kinds) == 1 else total

    def _norm_over(self, group: Any, grads: list[Tensor], order: float) -> Tensor:
        """The norm that each rank of `group` found for its parts."""
        if not order > 0:
            raise ValueError(f"Sharded gradients are clipped by a norm of positive order, not {order}")
        filled = [grad.to(dtypes.widened(grad.dtype)) for grad in grads if grad.numel()]
        own = get_total_norm(filled, order).to(self.compute_device, dtypes.widened(grads[0].dtype.to_real())).view(1)
        if group is None:
            return own
        norms: Tensor = empty(group.size(), dtype=own.dtype, device=own.device)
        all_gather_into_tensor(norms, own, group)
        return norms

    def register_comm_hook(self, state: Any, hook: Callable[..., Any]) -> NoReturn:
        raise NotImplementedError(
            "clorch has no flat gradient to give to a communication hook. To send fewer bytes, pass "
            "mixed_precision=MixedPrecision(reduce_dtype=torch.bfloat16)"
        )

    @property
    def _has_params(self) -> bool:
        return bool(self._carrier.parts)

    @property
    def _flat_param(self) -> EndToEnd | None:
        return EndToEnd(list(self._carrier.parts.values())) if self._has_params else None

    _handle = _flat_param


def _require(value: Any, kind: type, name: str) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"FullyShardedDataParallel's {name} must be a {kind.__name__}, not {type(value).__name__}")
    return value

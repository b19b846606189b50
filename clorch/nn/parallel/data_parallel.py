"""One process that gives each of its GPUs a share of the batch."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices as _devices
from clorch._runtime.ir.devices import DeviceLike, resolve
from clorch.autograd.grad_mode import is_grad_enabled
from clorch.nn.modules.module import Module
from clorch.nn.parallel import _together
from clorch.nn.parallel.scatter_gather import _device, gather, scatter_kwargs

__all__ = ["DataParallel", "data_parallel", "parallel_apply", "replicate"]


def replicate(network: Module, devices: Sequence[DeviceLike], detach: bool = False) -> list[Module]:
    """A copy of `network` on each device, whose gradients flow back. Only the first shares the original's buffers."""
    return [_replica(network, device, detach, shares_buffers=index == 0) for index, device in enumerate(devices)]


def _replica(network: Module, device: DeviceLike, detach: bool, shares_buffers: bool) -> Module:
    tensors: dict[Tensor, Tensor] = {each: each.to(device, copy=not shares_buffers) for each in network.buffers()}
    tensors |= {each: (each.detach() if detach else each).to(device) for each in network.parameters()}
    twins = {module: module._replicate_for_data_parallel() for module in network.modules()}
    for module, twin in twins.items():
        for table, copies in (("_parameters", tensors), ("_buffers", tensors), ("_modules", twins)):
            members = {name: None if each is None else copies[each] for name, each in vars(module)[table].items()}
            vars(twin)[table] = members
    return twins[network]


def parallel_apply(
    modules: Sequence[Module],
    inputs: Sequence[Any],
    kwargs_tup: Sequence[dict[str, Any]] | None = None,
    devices: Sequence[DeviceLike | None] | None = None,
) -> list[Any]:
    """Call each module on its input. A call only records work for its device, so no threads are needed."""
    from clorch import cuda

    kwargs_tup, devices = kwargs_tup or [{}] * len(modules), devices or [None] * len(modules)
    if not len(modules) == len(inputs) == len(kwargs_tup) == len(devices):
        raise AssertionError(f"There are {len(modules)} modules, and each needs one input, one dict and one device")
    outputs = []
    for module, given, kwargs, device in zip(modules, inputs, kwargs_tup, devices, strict=True):
        is_on_gpu = device is not None and resolve(device).type == "cuda"
        with cuda.device(device) if is_on_gpu else contextlib.nullcontext():
            outputs.append(module(*(given if isinstance(given, tuple | list) else [given]), **kwargs))
    return outputs


def _index(device: DeviceLike) -> int:
    """-1 stands for the CPU."""
    index = resolve(_device(device)).index
    return -1 if index is None else index


class DataParallel(Module):
    """Splits arguments along `dim`, runs a replica on each GPU, and joins the results. With no GPU, just calls.

    Where it can, it calls the module once for all replicas, and the GPUs share the program that results.
    """

    _needs_replicas = False

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike | None = None,
        dim: int = 0,
    ) -> None:
        from clorch import cuda

        super().__init__()
        self.module = module
        self.device_ids: list[Any] = []
        if not cuda.is_available():
            return
        device_ids = range(cuda.device_count()) if device_ids is None else device_ids
        self.device_ids = [resolve(each).index for each in device_ids]
        self.output_device: Any = self.device_ids[0] if output_device is None else _index(output_device)
        self.src_device_obj, self.dim = _devices.device("cuda", self.device_ids[0]), dim
        if len(self.device_ids) == 1:
            module.to(self.src_device_obj)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if not self.device_ids:
            return self.module(*inputs, **kwargs)
        for tensor in itertools.chain(self.module.parameters(), self.module.buffers()):
            if tensor.device != self.src_device_obj:
                raise RuntimeError(
                    f"DataParallel found a parameter or buffer on {tensor.device}. "
                    f"Move the module to {self.src_device_obj}, which is device_ids[0]"
                )
        if not self._can_call_once(inputs, kwargs):
            return self._call_replicas(inputs, kwargs)
        with contextlib.suppress(_together.Unsuitable):
            return self._call_once(inputs, kwargs)
        result = self._call_replicas(inputs, kwargs)
        self._needs_replicas = True
        return result

    def _can_call_once(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        steps = ("scatter", "replicate", "parallel_apply", "gather")
        is_overridden = any(
            getattr(getattr(self, name), "__func__", None) is not vars(DataParallel)[name] for name in steps
        )
        if len(self.device_ids) == 1 or self._needs_replicas or is_overridden:
            return False
        return _together.suits(self.module, (inputs, kwargs), [*map(resolve, self.device_ids)], self.dim)

    def _call_once(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from clorch import cuda

        places = [*map(resolve, self.device_ids)]
        replica = _replica(self.module, places[0], detach=False, shares_buffers=False)
        with cuda.device(places[0]):
            result = _together.Together(places, self.dim).run(self.module, replica, inputs, kwargs)
        return trees.mapped_where(Tensor, lambda output: output.to(_device(self.output_device)), result)

    def _call_replicas(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        shares, named_shares = self.scatter(inputs, kwargs, self.device_ids)
        if len(self.device_ids) == 1:
            return self.module(*shares[0], **named_shares[0])
        replicas = self.replicate(self.module, self.device_ids[: len(shares)])
        return self.gather(self.parallel_apply(replicas, shares, named_shares), self.output_device)

    def replicate(self, module: Module, device_ids: Sequence[DeviceLike]) -> list[Module]:
        return replicate(module, device_ids, not is_grad_enabled())

    def scatter(self, inputs: tuple[Any, ...], kwargs: dict[str, Any] | None, device_ids: Sequence[DeviceLike]) -> Any:
        return scatter_kwargs(inputs, kwargs, device_ids, self.dim)

    def parallel_apply(self, replicas: Sequence[Module], inputs: Sequence[Any], kwargs: Any) -> list[Any]:
        return parallel_apply(replicas, inputs, kwargs, self.device_ids[: len(replicas)])

    def gather(self, outputs: Any, output_device: DeviceLike) -> Any:
        return gather(outputs, output_device, self.dim)


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Sequence[DeviceLike] | None = None,
    output_device: DeviceLike | None = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    """One call of a `DataParallel` that is made for the purpose."""
    from clorch import cuda

    if not cuda.is_available():
        raise RuntimeError("data_parallel() needs a GPU, and JAX finds none")
    arguments = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return DataParallel(module, device_ids, output_device, dim)(*arguments, **(module_kwargs or {}))

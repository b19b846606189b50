"""The methods that `fully_shard` adds to a module."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from clorch._core.tensor.base import Tensor
from clorch.distributed.fsdp._between_ranks import BetweenRanks
from clorch.distributed.fsdp._unit import Unit


class UnshardHandle:
    """What `unshard(async_op=True)` returns."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit

    def wait(self) -> None:
        """Put the whole parameters in the module, once they have arrived."""
        self._unit.unshard()


class FSDPModule:
    """Comes before the module's own class. A call gathers the parameters, and so does its backward pass."""

    if TYPE_CHECKING:  # transformers evaluates a subclass's annotations, in a module that lacks these names.
        _fsdp_unit: Unit
        modules: Callable[[], Iterator[Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # A container builds its slices with `type(self)`, and those are not sharded as a whole.
        return next(base for base in cls.__mro__ if not issubclass(base, FSDPModule))(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._fsdp_unit.call(self, super().__call__, args, kwargs)  # type: ignore[misc]

    def unshard(self, async_op: bool = False) -> UnshardHandle | None:
        """Gather this module's parameters, but not those of the sharded modules inside it."""
        if async_op:
            self._fsdp_unit.prefetch()
            return UnshardHandle(self._fsdp_unit)
        self._fsdp_unit.unshard()
        return None

    def reshard(self) -> None:
        """Free this module's whole parameters, and put the shards back."""
        self._fsdp_unit.reshard()

    def reset_iter_state(self) -> None:
        """Abandon a step that failed: reshard, and drop the gradients that were not reduced."""
        for unit in self._units(recurse=True):
            unit.forget_step()
            if isinstance(unit.exchange, BetweenRanks):
                unit.exchange.unsynced = []

    def _units(self, recurse: bool) -> list[Unit]:
        modules = self.modules() if recurse else [self]
        return [module._fsdp_unit for module in modules if isinstance(module, FSDPModule)]

    def set_requires_gradient_sync(self, requires_gradient_sync: bool, *, recurse: bool = True) -> None:
        """While this is off, whole gradients add up on each rank, and no `.grad` changes."""
        for unit in self._units(recurse):
            unit.syncs_gradients = requires_gradient_sync
        self.set_requires_all_reduce(requires_gradient_sync, recurse=recurse)

    def set_requires_all_reduce(self, requires_all_reduce: bool, *, recurse: bool = True) -> None:
        """While this is off, the replicas of a 2-D mesh keep their shards' gradients to themselves."""
        for unit in self._units(recurse):
            if isinstance(unit.exchange, BetweenRanks):
                unit.exchange.syncs_replicas = requires_all_reduce

    def set_reshard_after_forward(self, reshard_after_forward: bool, recurse: bool = True) -> None:
        if not isinstance(reshard_after_forward, bool):
            raise ValueError(f"set_reshard_after_forward() takes a bool, not {reshard_after_forward!r}")
        for unit in self._units(recurse):
            unit.reshards_after_forward = reshard_after_forward

    def set_reshard_after_backward(self, reshard_after_backward: bool, *, recurse: bool = True) -> None:
        for unit in self._units(recurse):
            unit.reshards_after_backward = reshard_after_backward

    def set_gradient_divide_factor(self, factor: float) -> None:
        """Divide the sum of the ranks' gradients by `factor`, and not by their number."""
        if not isinstance(self._fsdp_unit.exchange, BetweenRanks):
            raise NotImplementedError("Local devices share one batch and one loss, so no gradient is divided")
        self._fsdp_unit.exchange.divisor = factor

    set_reduce_scatter_divide_factor = set_gradient_divide_factor

    def set_modules_to_forward_prefetch(self, modules: Sequence[FSDPModule]) -> None:
        """Gather these while this module runs, and not the one that followed it last time."""
        self._fsdp_unit.neighbours.chosen_forward = _references(modules)

    def set_modules_to_backward_prefetch(self, modules: Sequence[FSDPModule]) -> None:
        """Gather these during this module's backward pass, and not the one that ran before it."""
        self._fsdp_unit.neighbours.chosen_backward = _references(modules)

    def set_is_last_backward(self, is_last_backward: bool) -> None:
        """A speed hint, which has no effect: no reduction outlasts the backward pass."""

    def set_force_sum_reduction_for_comms(self, enable: bool) -> None:
        """Gradients always travel as sums."""

    def set_reduce_scatter_unused_params(self, reduce_scatter_unused_params: bool, *, recurse: bool = True) -> None:
        """Ranks may always differ in which parameters of a module they use."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self.reshard()
        super()._apply(fn, recurse)  # type: ignore[misc]
        self._fsdp_unit.adopt(keeps_identity=True)
        return self

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise AssertionError("A sharded module cannot be copied or pickled. Use its state_dict()")


def _references(modules: Sequence[FSDPModule]) -> list[weakref.ref[Unit]]:
    for module in modules:
        if not isinstance(module, FSDPModule):
            raise ValueError(f"Only a sharded module can be prefetched, and this is a {type(module).__name__}")
    return [weakref.ref(module._fsdp_unit) for module in modules]


@functools.cache
def sharded_class(kind: type) -> type:
    return type(f"FSDP{kind.__name__}", (FSDPModule, kind), {})

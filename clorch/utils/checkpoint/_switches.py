"""Switches that checkpoint a tensor, a module or a model, with no edit to its `forward`."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from clorch._core.tensor.base import Tensor
from clorch._runtime.memory.storage import Storage
from clorch._runtime.record import recomputation
from clorch._runtime.record.threads import this_thread
from clorch.nn import Module, ModuleList, Sequential
from clorch.utils.checkpoint._functions import in_turn
from clorch.utils.checkpoint._region import Region

__all__ = ["checkpoint_model", "checkpoint_module", "checkpoint_tensor"]

_M = TypeVar("_M", bound=Module)


def checkpoint_tensor(tensor: Tensor) -> Tensor:
    """Drop the tensor's value, and recompute it each time that it is needed. Returns `tensor`.

    A tensor that has already been computed, because a value was read since it was made, keeps its value.
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(f"checkpoint_tensor() takes a Tensor, not {type(tensor).__name__}")
    recomputation.drop(tensor._storage.in_use().value)
    return tensor


def checkpoint_module(module: _M, *, every: int | None = None, enabled: bool = True) -> _M:
    """Make each call of `module` a checkpoint, or with `every` each run of that many layers of a Sequential."""
    if not isinstance(module, Module):
        raise TypeError(f"checkpoint_module() takes a Module, not {type(module).__name__}")
    if every is not None and not _runs_layers_in_turn(module):
        raise TypeError(f"`every` needs a Sequential that has no forward of its own, not {type(module).__name__}")
    if every is not None and (isinstance(every, bool) or not isinstance(every, int) or every < 1):
        raise ValueError(f"`every` must be a positive integer, not {every!r}")
    attributes = vars(module)
    if isinstance(attributes.get("forward"), _Checkpointed):
        replaced = attributes.pop("forward").replaced
        attributes.update({} if replaced is None else {"forward": replaced})
    if enabled:
        attributes["forward"] = _Checkpointed(module, attributes.get("forward"), every)
    return module


def checkpoint_model(model: _M, *, enabled: bool = True) -> _M:
    """Checkpoint each block of `model`'s outermost lists of layers, or turn every switch in it off."""
    if not isinstance(model, Module):
        raise TypeError(f"checkpoint_model() takes a Module, not {type(model).__name__}")
    blocks = (list(_blocks(model)) or [(child, None) for child in model.children()]) if enabled else []
    if enabled and not blocks:
        raise ValueError(f"{type(model).__name__} has no layers. To checkpoint it whole, use checkpoint_module()")
    for module in model.modules():
        checkpoint_module(module, enabled=False)
    for module, every in blocks:
        checkpoint_module(module, every=every)
    return model


def _runs_layers_in_turn(module: Module) -> bool:
    return type(module).forward is Sequential.forward


def _blocks(module: Module) -> Iterator[tuple[Module, int | None]]:
    children = list(module.children())
    if isinstance(module, Sequential) and _runs_layers_in_turn(module) and not all(x._modules for x in children):
        # Among single layers, runs of the square root's length keep the fewest activations.
        yield module, math.isqrt(len(module))
        return
    for child in children:
        if isinstance(module, ModuleList | Sequential) and not isinstance(child, ModuleList):
            yield child, None
        else:
            yield from _blocks(child)


class _Checkpointed:
    """Stands in for one module's `forward`."""

    def __init__(self, module: Any, replaced: Callable[..., Any] | None, every: int | None) -> None:
        self.module, self.replaced, self.every = module, replaced, every

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.replaced or functools.partial(type(self.module).forward, self.module)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not this_thread().grad:
            return self.__wrapped__(*args, **kwargs)
        if self.every is None:
            return _region(self.__wrapped__, [self.module])(*args, **kwargs)
        layers = list(self.module)
        runs = [layers[start : start + self.every] for start in range(0, len(layers), self.every)]
        return in_turn((_region(functools.partial(in_turn, run), run) for run in runs), *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Checkpointed:
        return _Checkpointed(copy.deepcopy(self.module, memo), copy.deepcopy(self.replaced, memo), self.every)

    def __reduce__(self) -> tuple[Any, ...]:
        """A saved model leaves the switch out, so that PyTorch can load it too."""
        return functools.partial, (self.__wrapped__,)


def _region(function: Callable[..., Any], modules: Sequence[Module]) -> Region:
    return Region(function, _EarlierBuffers(modules), with_random_state=True, stops_early=True)


class _EarlierBuffers(contextlib.AbstractContextManager[None]):
    """Recomputation sees the buffers that the forward pass saw, and does not update running statistics again."""

    def __init__(self, modules: Sequence[Module]) -> None:
        storages = [buffer._storage.in_use() for module in modules for buffer in module.buffers()]
        self.states = {storage: (storage.value, storage.layout) for storage in storages if storage.shared is None}

    def __enter__(self) -> None:
        self.present = {storage: (storage.value, storage.layout) for storage in self.states}
        for storage, state in self.states.items():
            storage.restore(state)

    def __exit__(self, *exception: object) -> None:
        while self.present:
            Storage.restore(*self.present.popitem())

"""What `FullyShardedDataParallel` is to the code that walks a model: its names, and its whole parameters."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

from clorch._core.tensor.base import Tensor
from clorch.distributed.fsdp._first.carrier import Carrier
from clorch.distributed.fsdp._first.parts import Part
from clorch.nn import Module

WRAPPED = "_fsdp_wrapped_module"
PREFIX = f"{WRAPPED}."
# The steps that are in a parameter's path and not in its key in a state dict.
_HIDDEN_STEPS = (WRAPPED, "_checkpoint_wrapped_module")


def clean_name(name: str) -> str:
    return ".".join(step for step in name.split(".") if step and step not in _HIDDEN_STEPS)


class Wrapper(Module):
    _fsdp_wrapped_module: Module
    _carrier: Carrier
    rank: int

    @property
    def module(self) -> Module:
        """The wrapped module."""
        return getattr(self._fsdp_wrapped_module, _HIDDEN_STEPS[1], self._fsdp_wrapped_module)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__(WRAPPED), name)

    def __getitem__(self, key: Any) -> Any:
        return self._fsdp_wrapped_module[key]

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError("A sharded module cannot be copied or pickled. Use its state_dict()")

    def check_is_root(self) -> bool:
        """Whether no other wrapper holds this one."""
        return self._carrier.is_root

    _is_root = property(check_is_root)

    @staticmethod
    def fsdp_modules(module: Module, root_only: bool = False) -> list[Any]:
        """The wrappers in a model, outermost first."""
        return [each for each in module.modules() if isinstance(each, Wrapper) and (each._is_root or not root_only)]

    @staticmethod
    @contextlib.contextmanager
    def summon_full_params(
        module: Module,
        recurse: bool = True,
        writeback: bool = True,
        rank0_only: bool = False,
        offload_to_cpu: bool = False,
        with_grads: bool = False,
    ) -> Iterator[None]:
        """In the block, parameters are whole and have their own names. With `writeback`, changes to them last."""
        if writeback and rank0_only:
            raise NotImplementedError("With rank0_only=True, the other ranks see no changes. Pass writeback=False")
        with contextlib.ExitStack() as stack:
            for wrapper in Wrapper.fsdp_modules(module) if recurse else outermost_wrappers(module):
                stack.enter_context(wrapper._summoned(writeback, rank0_only, offload_to_cpu, with_grads))
            yield

    @contextlib.contextmanager
    def _summoned(self, writes_back: bool, rank0_only: bool, on_cpu: bool, with_grads: bool) -> Iterator[None]:
        carrier = self._carrier
        if carrier.is_running:
            raise AssertionError("Whole parameters cannot be summoned or saved during their module's forward pass")
        carrier.settle()
        with contextlib.ExitStack() as stack:
            for part in carrier.parts.values():
                stack.enter_context(part.summoned(writes_back, not (rank0_only and self.rank), on_cpu, with_grads))
            stack.callback(setattr, carrier, "is_summoned", carrier.is_summoned)
            carrier.is_summoned = True
            yield

    def apply(self, fn: Callable[[Any], Any]) -> Self:
        """`fn` sees whole parameters, one wrapper's at a time."""
        with self.summon_full_params(self, recurse=False):
            return super().apply(fn)

    def named_parameters(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Any]]:
        return self._cleaned_if_summoned(super().named_parameters(*args, **kwargs))

    def named_buffers(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Any]]:
        return self._cleaned_if_summoned(super().named_buffers(*args, **kwargs))

    def _cleaned_if_summoned(self, members: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        return ((name.replace(PREFIX, ""), each) for name, each in members) if self._carrier.is_summoned else members


def outermost_wrappers(module: Module) -> list[Wrapper]:
    if isinstance(module, Wrapper):
        return [module]
    return list(dict.fromkeys(found for child in module.children() for found in outermost_wrappers(child)))


def parts_in(model: Module) -> dict[Tensor, Part]:
    """Each sharded parameter's part."""
    found: dict[Tensor, Part] = {}
    for wrapper in Wrapper.fsdp_modules(model):
        wrapper._carrier.settle()
        found |= {part.parameter: part for part in wrapper._carrier.parts.values()}
    return found


def own_modules(module: Module, prefix: str = "") -> Iterator[tuple[str, Module]]:
    """Every path to a module that is not inside another wrapper."""
    if not isinstance(module, Wrapper):
        yield prefix, module
        for name, child in module._modules.items():
            if child is not None:
                yield from own_modules(child, f"{prefix}{name}.")

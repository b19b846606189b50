"""Which modules are running, in the forward pass or the backward pass."""

from __future__ import annotations

import functools
import weakref
from typing import Any, Self

from clorch._core.support.missing import missing_names
from clorch._core.tape import engine
from clorch._dispatching.calls import tensors_in
from clorch.autograd.graph import register_multi_grad_hook
from clorch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

__all__ = ["ModuleTracker"]


class ModuleTracker:
    """Within the block, `parents` holds "Global" and the qualified name of each module that is running."""

    def __init__(self) -> None:
        self.parents = {"Global"}
        self._names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._handles: list[Any] = []

    @property
    def is_bw(self) -> bool:
        return engine.passes.current is not None

    def _name_of(self, module: Any) -> str:
        if module not in self._names:
            for name, member in module.named_modules(prefix=type(module).__name__):
                self._names.setdefault(member, name)
        return self._names[module]

    def _enter_in_backward(self, name: str, grads: Any) -> None:
        self.parents.add(name)
        engine.passes.afterwards[self._leave_all] = None  # A module whose inputs need no gradient is never left.

    def _leave_all(self) -> None:
        self.parents = {"Global"}

    def _when_gradients_arrive(self, tree: Any, hook: Any) -> None:
        if tensors := [tensor for tensor in tensors_in(tree) if tensor.requires_grad]:
            self._handles.append(register_multi_grad_hook(tensors, hook))

    def _before(self, module: Any, args: Any) -> None:
        name = self._name_of(module)
        self.parents.add(name)
        self._when_gradients_arrive(args, lambda grads: self.parents.discard(name))

    def _after(self, module: Any, args: Any, output: Any) -> None:
        name = self._name_of(module)
        self.parents.discard(name)
        self._when_gradients_arrive(output, functools.partial(self._enter_in_backward, name))

    def __enter__(self) -> Self:
        self._handles += [register_module_forward_pre_hook(self._before), register_module_forward_hook(self._after)]
        return self

    def __exit__(self, *exception: object) -> None:
        while self._handles:
            self._handles.pop().remove()


__getattr__ = missing_names(__name__)

"""The hidden module that a wrapper gives to `fully_shard`. The wrapped module keeps its class and its parameters."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from clorch._core.tape import engine
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import empty, zeros_like
from clorch.distributed.fsdp._first.parts import Part
from clorch.distributed.fsdp._fully_shard import fully_shard
from clorch.distributed.fsdp._unit import tensors_in
from clorch.distributed.tensor import DTensor
from clorch.nn import Module, ModuleList, Parameter


class _Watched(dict[str, Any]):
    """A table of parameters that tells when one is put in."""

    def __init__(self, entries: dict[str, Any], listener: Callable[[str, Any], None]) -> None:
        super().__init__(entries)
        self.listener = listener

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self.listener(name, value)


class Carrier(Module):
    """Has a DTensor for each part. While a pass needs them whole, it shows the wholes to the wrapped module."""

    # `fully_shard` adds these.
    reshard: Callable[[], None]
    reset_iter_state: Callable[[], None]
    set_requires_gradient_sync: Callable[..., None]

    def __init__(self, parts: Sequence[Part], inner: Sequence[Carrier]) -> None:
        super().__init__()
        self.parts = {str(index): part for index, part in enumerate(parts)}
        self.inner = ModuleList(inner)
        self.is_root, self.syncs_gradients, self.is_running, self.is_summoned = True, True, False, False
        # While gradients wait unreduced: each parameter, with its `grad` and that one's version.
        self.witnesses: list[tuple[Tensor, Tensor, int]] = []
        self.placeholders: list[Tensor] = []
        for carrier in inner:
            carrier.is_root = False

    def shard(self, **options: Any) -> None:
        for name, part in self.parts.items():
            blank = empty(part.stored_shape, dtype=part.parameter.dtype, device="meta")
            self.register_parameter(name, Parameter(blank, part.parameter.requires_grad))
        fully_shard(self, **options)
        self._follow_parameters()
        self.__dict__["_parameters"] = _Watched(self._parameters, self._mirror)

    def carriers(self) -> list[Carrier]:
        """This one, and all inside it."""
        return [module for module in self.modules() if isinstance(module, Carrier)]

    def _follow_parameters(self) -> None:
        shards = {name: part.new_shard() for name, part in self.parts.items() if part.needs_shard()}
        if shards:
            self.load_state_dict(shards, strict=False, assign=True)
        for name in shards:
            shard, part = self._parameters[name], self.parts[name]
            if shard is not None and shard.requires_grad_(part.parameter.requires_grad).requires_grad:
                shard.register_post_accumulate_grad_hook(part.take_gradient)

    def _mirror(self, name: str, tensor: Any) -> None:
        if isinstance(tensor, DTensor):
            self.parts[name].hide()
        else:
            self.parts[name].show(tensor)

    def _mirror_all(self) -> None:
        for name, tensor in self._parameters.items():
            self._mirror(name, tensor)

    def settle(self) -> None:
        """Drop whole parameters that were kept from an earlier pass, and catch up with what the script changed."""
        if self.is_running or engine.passes.current is not None:
            return
        if not all(isinstance(tensor, DTensor) for tensor in self._parameters.values()):
            self.reshard()
        self._follow_parameters()

    def run(self, module: Module, args: Any, kwargs: Any) -> Any:
        if self.is_running or self.is_summoned:
            return module(*args, **kwargs)
        if self.witnesses and engine.passes.current is None:
            self._review_witnesses()
        self.settle()
        self.is_running = True
        try:
            return self(module, *args, **kwargs)
        finally:
            self.is_running = False
            if engine.passes.current is None:  # Otherwise this was a checkpoint's second run.
                for part in self.parts.values():
                    part.hide()

    def forward(self, module: Module, /, *args: Any, **kwargs: Any) -> Any:
        self._mirror_all()
        result = module(*args, **kwargs)
        for output in tensors_in(result):
            # The history of a view that is written to goes through its base.
            for tensor in (output, output._base):
                if tensor is not None and tensor.grad_fn is not None:
                    tensor.register_hook(self._before_backward)
        return result

    def _before_backward(self, grad: Tensor) -> None:
        self._mirror_all()  # A checkpoint may run the modules again.
        if self.is_root and not self.syncs_gradients and not self.witnesses:
            self._post_witnesses()

    @contextlib.contextmanager
    def not_syncing(self) -> Iterator[None]:
        before, self.syncs_gradients = self.syncs_gradients, False
        self.set_requires_gradient_sync(False)
        try:
            yield
        finally:
            self.syncs_gradients = before
            self.set_requires_gradient_sync(before)

    def _post_witnesses(self) -> None:
        """`zero_grad` must clear unreduced gradients too, so each parameter gets a `grad` on which it shows."""
        for parameter in (part.parameter for carrier in self.carriers() for part in carrier.parts.values()):
            if parameter.requires_grad and parameter.grad is None:
                parameter.grad = zeros_like(parameter)
                self.placeholders.append(parameter)
            if parameter.grad is not None:
                self.witnesses.append((parameter, parameter.grad, parameter.grad._version))

    def _review_witnesses(self) -> None:
        untouched = {each for each, grad, version in self.witnesses if each.grad is grad and grad._version == version}
        if not untouched:
            self.reset_iter_state()
        for parameter in untouched.intersection(self.placeholders):
            parameter.grad = None
        self.witnesses, self.placeholders = [], []

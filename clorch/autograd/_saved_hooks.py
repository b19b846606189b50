"""Hooks that choose how the tape stores what it saves."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from clorch._core.tape.saved import Packed, packing
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import value_of, wrap
from clorch._runtime.memory.value import Value
from clorch._runtime.record.threads import this_thread


class _ThisThread(threading.local):
    refusal: str | None = None


_this_thread = _ThisThread()


class _PackedByHook(Packed):
    def __init__(self, hooks: saved_tensors_hooks, value: Value) -> None:
        self.unpack_hook, self.spec = hooks.unpack_hook, value.spec
        with packing(None):
            self.stored = hooks.pack_hook(wrap(value))

    def unpack(self) -> Value:
        tensor = self.unpack_hook(self.stored)
        if not isinstance(tensor, Tensor):
            raise TypeError(f"unpack_hook returned {type(tensor)}, not a tensor")
        if tensor.shape != self.spec.shape:
            raise RuntimeError(f"unpack_hook returned shape {list(tensor.shape)}, not {list(self.spec.shape)}")
        return value_of(tensor.to(self.spec.device, self.spec.dtype))


class saved_tensors_hooks:
    """Within the block, the tape stores `pack_hook(tensor)`, and the backward pass calls `unpack_hook` on that."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._outer: list[Any] = []

    def __enter__(self) -> None:
        if _this_thread.refusal is not None:
            raise RuntimeError(_this_thread.refusal)
        self._outer.append(this_thread().pack)
        this_thread().pack = lambda value: _PackedByHook(self, value)

    def __exit__(self, *exception: object) -> None:
        this_thread().pack = self._outer.pop()


class save_on_cpu(saved_tensors_hooks):
    """Within the block, the tape keeps what it saves in the host's memory."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(Tensor.cpu, lambda tensor: tensor)  # type: ignore[attr-defined]


@contextlib.contextmanager
def disable_saved_tensors_hooks(error_message: str) -> Iterator[None]:
    """Within the block, using saved-tensor hooks raises RuntimeError with this message."""
    if this_thread().pack is not None:
        raise RuntimeError(error_message)
    previous, _this_thread.refusal = _this_thread.refusal, error_message
    try:
        yield
    finally:
        _this_thread.refusal = previous

"""Hooks that choose how the tape stores what it saves."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from clorch._core.tape.packing import PackedByHook
from clorch._core.tape.saved import Packed, Packer, packing
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import is_hollow
from clorch._runtime.memory.value import Value
from clorch._runtime.record.threads import this_thread


class _ThisThread(threading.local):
    refusal: str | None = None
    allowance: _Allowance | None = None


_this_thread = _ThisThread()


def are_allowed() -> bool:
    return _this_thread.refusal is None


def _require_allowed() -> None:
    if not are_allowed():
        raise RuntimeError(_this_thread.refusal)


class _Hooks:
    """The top of a thread's stack of packers."""

    checks_versions = False

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self.outer: Packer | None = this_thread().pack

    def __call__(self, value: Value, tensor: Tensor | None) -> Packed:
        return PackedByHook(self.pack_hook, self.unpack_hook, value, tensor)


class saved_tensors_hooks:
    """Within the block, the tape stores `pack_hook(tensor)`, and the backward pass calls `unpack_hook` on that."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def __enter__(self) -> None:
        _require_allowed()
        this_thread().pack = _Hooks(self.pack_hook, self.unpack_hook)

    def __exit__(self, *exception: object) -> None:
        innermost = this_thread().pack
        if not isinstance(innermost, _Hooks):
            raise RuntimeError("saved_tensors_hooks was left more often than it was entered")
        this_thread().pack = innermost.outer


class save_on_cpu(saved_tensors_hooks):
    """Within the block, the tape keeps what it saves in the host's memory."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda tensor: (tensor.device, tensor.detach().cpu()), lambda kept: kept[1].to(kept[0]))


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


class _Allowance:
    """A packer that keeps each value, which no write can reach, and checks no version."""

    checks_versions = False

    def __call__(self, value: Value, tensor: Tensor | None) -> Packed:
        return _Unchanging(self, value, tensor.detach().clone() if tensor is not None and is_hollow(tensor) else None)


class _Unchanging(Packed):
    def __init__(self, allowance: _Allowance, value: Value, copy: Tensor | None) -> None:
        self.allowance, self.value, self.copy = allowance, value, copy

    def unpack(self) -> Value:
        if _this_thread.allowance is not self.allowance:
            raise AssertionError(
                "The backward pass must run in the allow_mutation_on_saved_tensors block that recorded it"
            )
        return self.value

    def unpack_tensor(self) -> Tensor | None:
        self.unpack()
        return self.copy


@contextlib.contextmanager
def allow_mutation_on_saved_tensors() -> Iterator[Any]:
    """Within the block, writing to a saved tensor is allowed: the backward pass sees what it held before."""
    if _this_thread.allowance is not None:
        raise RuntimeError("allow_mutation_on_saved_tensors blocks do not nest")
    _require_allowed()
    allowance = _this_thread.allowance = _Allowance()
    try:
        with packing(allowance):
            yield allowance
    finally:
        _this_thread.allowance = None

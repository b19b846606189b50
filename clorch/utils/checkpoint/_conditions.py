"""The conditions under which a function first ran, so that it can run the same way again."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from clorch._core.settings.generator import default_generators
from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._runtime.record import capture
from clorch._runtime.record.threads import this_thread
from clorch.amp._casting import settings
from clorch.amp.autocast_mode import autocast

__all__ = ["get_device_states", "set_device_states"]


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The GPU of each tensor among `args`, and the state of its generator."""
    from clorch import cuda

    found = [leaf.get_device() for leaf in trees.leaves(args) if isinstance(leaf, Tensor) and leaf.is_cuda]
    return found, [cuda.get_rng_state(index) for index in found]


def set_device_states(devices: Sequence[int], states: Sequence[Tensor], *, device_type: str | None = None) -> None:
    from clorch import cuda

    if devices and device_type not in (None, "cuda"):
        raise RuntimeError(f"Only cuda devices have generators of their own, not {device_type}")
    for index, state in zip(devices, states, strict=True):
        cuda.set_rng_state(state, index)


class _Positions:
    """Where the default generators are at this point, which under a capture is known only when it is run."""

    def __init__(self) -> None:
        purity = capture.purity()
        self.streams = [purity.stream] if purity else [generator._stream for generator in default_generators()]
        self.in_turn = operator.call if purity else capture.on_host
        self.in_turn(self._note)

    def _note(self) -> None:
        self.states = [stream.state() for stream in self.streams]

    def _go_back(self) -> None:
        for stream, state in zip(self.streams, self.states, strict=True):
            stream.restore(state)

    def restore(self) -> None:
        self.in_turn(self._go_back)


class Conditions:
    def __init__(self, with_random_state: bool) -> None:
        self.autocasts = [(kind, settings.dtypes[kind]) for kind, is_on in settings.enabled.items() if is_on]
        self.caches = settings.caches
        self.positions = _Positions() if with_random_state else None

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self.positions is not None:
                stack.callback(_Positions().restore)
                self.positions.restore()
            stack.callback(setattr, this_thread(), "autocast", this_thread().autocast)
            for kind, dtype in self.autocasts:
                stack.enter_context(autocast(kind, dtype, cache_enabled=self.caches))
            yield

"""The single numbers in a parameter's state, such as `step`.

They are Python floats while they are on the host, so that bias corrections cost no kernel. Once a step may be skipped
by a flag that nobody reads, or is captured, they are float64 tensors, and the same arithmetic is recorded.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.making import value_of, wrap
from clorch._core.tensor.mutation import assign_all
from clorch._operators.toolkit import Array, Raw, Tensor, cast, dtypes, op
from clorch._runtime.ir.devices import CPU, device
from clorch._runtime.memory.value import from_host
from clorch._runtime.record import capture

Number = Any
"""A float, or a tensor with one element."""


def stored(number: Number, dtype: dtypes.dtype | None = None) -> Tensor:
    """The form that the state holds."""
    dtype = dtype or (dtypes.float64 if dtypes.default is dtypes.float64 else dtypes.float32)
    if isinstance(number, Tensor):
        converted: Tensor = number.detach().reshape(()).to(dtype, copy=True)
        return converted
    return wrap(from_host(cast(np.array(number, np.float64), dtype)))


def identity(counter: Number, may_wait: bool) -> Any:
    """Equal for counters that are known to be equal: the number if it can be read, and otherwise its value object."""
    if not isinstance(counter, Tensor):
        return float(counter)
    if capture.current() is not None:
        return counter._storage.value
    value = value_of(counter)
    if type(value.data) is np.ndarray:
        return float(value.data.item())
    return float(value.numpy().item()) if may_wait and value.spec.device is CPU else value


@op(portable=True, differentiable=False)
def _beside(counter: Raw, flag: Raw) -> Array:
    """`flag` decides the device, and keeps what follows from running before the flag's own program does."""
    return cast(counter, dtypes.float64)


def move_for_graph(states: Sequence[dict[str, Any]], names: Collection[str], place: device) -> None:
    """A CUDA graph runs its Python once, so it must find each counter where it will leave it."""
    present = capture.current()
    for state in states if present is not None and present.is_graph else ():
        for name in [name for name in names if isinstance(state.get(name), Tensor) and state[name].device is not place]:
            state[name] = wrap(state[name]._storage.value.moved_to(place))
            present.born.discard(state[name]._storage)  # type: ignore[union-attr]


def for_arithmetic(counter: Number, allowed: Tensor | None, place: device) -> Number:
    if allowed is not None:
        return _beside(counter, allowed)
    if capture.current() is not None and isinstance(counter, Tensor):
        return counter.to(place, dtypes.float64)
    return identity(counter, may_wait=True) if not isinstance(counter, Tensor) or counter.is_cpu else counter.double()


def store(states: Sequence[dict[str, Any]], name: str, number: Number) -> None:
    """Each state keeps its own tensor, in the dtype that loading may have given it. Those of a dtype share a value."""
    sources: dict[dtypes.dtype | None, Tensor] = {}
    written: list[Tensor] = []
    for state in states:
        counter = state.get(name)
        dtype = counter._layout.dtype if isinstance(counter, Tensor) else None
        if dtype not in sources:
            sources[dtype] = stored(number, dtype)
        source = sources[dtype]
        if isinstance(counter, Tensor) and counter._layout is source._layout:
            written.append(counter)
        else:
            state[name] = wrap(value_of(source))
    assign_all(written, [sources[counter._layout.dtype] for counter in written])


def at_least(number: Number, floor: float) -> Number:
    return number.clamp(min=floor) if isinstance(number, Tensor) else max(number, floor)

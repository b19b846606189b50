"""A window as positions along its storage's own axes. Unlike its strides, that holds when the sizes change."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._runtime.ir.kernel import Function
from clorch._runtime.ir.layout import Layout, Spec
from clorch._runtime.ir.outlines import Parameters, Resizable
from clorch._runtime.ir.sizes import Size, is_symbolic
from clorch._runtime.system.deferred import jax, jnp


class Run(NamedTuple):
    """Axes of the storage that lie together in memory, and the window's axes that move along them, outermost first."""

    home: tuple[int, ...]
    window: tuple[int, ...]


def _moving(layout: Layout) -> list[int]:
    return [axis for axis in layout.order if layout.shape[axis] > 1 and layout.strides[axis]]


def _reach(window: Layout, axes: Sequence[int]) -> int:
    return sum([(window.shape[axis] - 1) * window.strides[axis] for axis in axes])


def one_run(home: Layout, window: Layout) -> tuple[Run, ...]:
    return (Run(tuple(_moving(home)), tuple(_moving(window))),)


def shortest_runs(home: Layout, window: Layout) -> tuple[Run, ...]:
    runs: list[Run] = []
    waiting, axes = _moving(window), []
    for axis in _moving(home):
        axes.append(axis)
        step = home.strides[axis]
        own = [each for each in waiting if window.strides[each] >= step]
        rest = waiting[len(own) :]
        if _reach(window, rest) < step and not any(window.strides[each] % step for each in own):
            runs.append(Run(tuple(axes), tuple(own)))
            waiting, axes = rest, []
    return tuple(runs)


def stays_within(runs: Sequence[Run], home: Layout, window: Layout, offset: int) -> bool:
    """Whether the window, at this offset, crosses the end of no run."""
    for run in runs[1:]:
        extent = home.strides[run.home[0]] * home.shape[run.home[0]]
        if offset % extent + _reach(window, run.window) >= extent:
            return False
    return True


class _Selection:
    """The window's elements in the storage's array, once that has one axis for each run."""

    def __init__(self, runs: Sequence[Run], home: Spec, window: Spec, steps: dict[int, Size], offset: Any) -> None:
        self.home, self.window, self.runs = home, window, runs
        self.grid = [math.prod(home.shape[axis] for axis in run.home) for run in runs]
        self.counts = [math.prod(window.shape[axis] for axis in run.window) for run in runs]
        self.home_order = _completed([axis for run in runs for axis in run.home], home.ndim)
        self.moving = [axis for run in runs for axis in run.window]
        # For each run that it does not cover: a first position if a slice will do, and all of them otherwise.
        self.starts: dict[int, Any] = {}
        self.indices: dict[int, Any] = {}
        for place, run in reversed(list(enumerate(runs))):
            extent, count = self.grid[place], self.counts[place]
            offset, start = jnp.divmod(offset, extent)
            sizes = [window.shape[axis] for axis in run.window]
            is_packed = all(steps[axis] == math.prod(sizes[index + 1 :]) for index, axis in enumerate(run.window))
            if is_packed and count == extent:
                continue
            if is_packed and (count == 1 or not (is_symbolic(count) or is_symbolic(extent))):
                self.starts[place] = start
            else:
                terms = [
                    jax.lax.broadcasted_iota(np.int64, sizes, index) * steps[axis]
                    for index, axis in enumerate(run.window)
                ]
                self.indices[place] = (start + sum(terms)).reshape(-1)

    def _slice(self) -> tuple[list[Any], list[Size]]:
        starts = [self.starts.get(place, np.int64(0)) for place in range(len(self.runs))]
        return starts, [(self.counts if place in self.starts else self.grid)[place] for place in range(len(self.runs))]

    def read(self, array: Any) -> Any:
        block = jax.lax.dynamic_slice(array.transpose(self.home_order).reshape(self.grid), *self._slice())
        for place, indices in self.indices.items():
            block = jnp.take(block, indices, place, mode="clip")
        order, shape = _completed(self.moving, self.window.ndim), self.window.shape
        distinct = [shape[axis] if axis in self.moving else 1 for axis in order]
        return jnp.broadcast_to(block.reshape(distinct).transpose(np.argsort(order)), shape)

    def write(self, array: Any, update: Any) -> Any:
        grid, (starts, sizes) = array.transpose(self.home_order).reshape(self.grid), self._slice()
        block = update.transpose(_completed(self.moving, self.window.ndim)).reshape(self.counts)
        if self.indices:
            places, first = sorted(self.indices), range(len(self.indices))
            mesh = jnp.ix_(*[self.indices[place] for place in places])
            old = jnp.moveaxis(jax.lax.dynamic_slice(grid, starts, sizes), places, first)
            block = jnp.moveaxis(old.at[mesh].set(jnp.moveaxis(block, places, first)), first, places)
        in_order = [self.home.shape[axis] for axis in self.home_order]
        return (
            jax.lax.dynamic_update_slice(grid, block, starts).reshape(in_order).transpose(np.argsort(self.home_order))
        )


def _completed(axes: list[int], count: int) -> list[int]:
    return axes + [axis for axis in range(count) if axis not in axes]


class WindowFunction(Resizable):
    """`function` is for the sizes as they are. Its last operand is the offset."""

    def __init__(self, function: Function, op: str, home: Layout, window: Layout, runs: tuple[Run, ...]) -> None:
        self.function, self.op, self.home, self.window, self.runs = function, op, home, window, runs

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        return self.function(*arrays)

    @property
    def steps(self) -> dict[int, int]:
        """For each axis of the window that moves, how many positions of its run it moves by."""
        units = [self.home.strides[run.home[-1]] if run.home else 1 for run in self.runs]
        pairs = zip(self.runs, units, strict=True)
        return {axis: self.window.strides[axis] // unit for run, unit in pairs for axis in run.window}

    def parameters(self) -> Parameters:
        return Parameters(self.runs, list(self.steps.values()))

    def resized(self, sizes: Iterator[Size], inputs: list[Spec], outputs: list[Spec]) -> tuple[Function, list[Spec]]:
        home, window = (inputs[0], outputs[0]) if self.op == "read_window" else (outputs[0], inputs[-2])
        if home.dtype is not window.dtype:
            raise NotImplementedError("The window reads the storage as another dtype")
        steps = dict(zip([axis for run in self.runs for axis in run.window], sizes, strict=True))
        return ResizedWindow(self.op, self.runs, home, window, steps), inputs


class ResizedWindow:
    """A window's function for sizes that may be symbols."""

    def __init__(self, op: str, runs: tuple[Run, ...], home: Spec, window: Spec, steps: dict[int, Size]) -> None:
        self.op, self.runs, self.home, self.window, self.steps = op, runs, home, window, steps

    def __call__(self, *arrays: Any) -> list[Any]:
        selection = _Selection(self.runs, self.home, self.window, self.steps, arrays[-1])
        if self.op == "read_window":
            return [selection.read(arrays[0])]
        old = arrays[0] if self.op == "write_window" else jnp.zeros(self.home.shape, arrays[0].dtype)
        return [selection.write(old, arrays[-2])]

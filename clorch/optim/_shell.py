"""The shell that turns a pure update rule into an optimizer, with one kernel for each batch of like parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._core.modes import modes
from clorch._core.mutation import assign
from clorch._core.tensor import on_host, wrap
from clorch._ops.toolkit import Array, Raw, Tensor, cast, dtypes, formats, op, xp
from clorch._runtime.devices import CPU
from clorch._runtime.value import from_host
from clorch.autograd.grad_mode import enable_grad
from clorch.optim.optimizer import Optimizer

Group = dict[str, Any]
State = dict[str, Any]


class Update(NamedTuple):
    """One step for a batch of parameters.

    `rule(param, grad, state, rounded, **settings)` is written on `xp` for one real parameter. It replaces entries of
    `state`, and returns the new parameter. Half types arrive as float32, and `rounded` marks where PyTorch would
    store an intermediate in the narrow type.

    A setting that is a bool or None is part of the kernel. Any other is a number or a tensor, and may change freely.
    """

    rule: Callable[..., Array]
    buffers: tuple[str, ...]
    settings: dict[str, Any]


def _rounded(array: Array, dtype: dtypes.dtype) -> Array:
    return cast(cast(array, dtype), dtypes.widened(dtype))


def _as_real(array: Array) -> Array:
    return xp.stack([array.real, array.imag]) if array.dtype.kind == "c" else _rounded(array, dtypes.of(array))


def _restored(array: Array, dtype: dtypes.dtype) -> Array:
    return cast(array[0] + 1j * array[1] if dtype.is_complex else array, dtype)


@op(portable=True)
def _optimizer_step(
    tensors: Sequence[Array],
    numbers: Sequence[Raw],
    rule: Callable[..., Any],
    buffers: Sequence[str],
    number_names: Sequence[str],
    switches: Sequence[tuple[str, Any]],
) -> list[Array]:
    """`tensors` holds each parameter, its gradient and its buffers in turn. The results omit the gradients."""
    dtype = dtypes.of(tensors[0])
    rounded = functools.partial(_rounded, dtype=dtype.to_real())
    wide = dtypes.widened(dtype.to_real())
    settings = {name: cast(number, wide).reshape(()) for name, number in zip(number_names, numbers, strict=True)}
    settings.update(switches)
    results, width = [], 2 + len(buffers)
    for start in range(0, len(tensors), width):
        own = tensors[start : start + width]
        for name, array in zip(("gradient", *buffers), own[1:], strict=True):
            if (array.shape, array.dtype) != (own[0].shape, own[0].dtype):
                raise RuntimeError(
                    f"A parameter is {dtype} {list(own[0].shape)}, but its {name} is "
                    f"{dtypes.of(array)} {list(array.shape)}"
                )
        param, grad, *kept = map(_as_real, own)
        state = dict(zip(buffers, kept, strict=True))
        param = rule(param, grad, state, rounded, **settings)
        results += [_restored(array, dtype) for array in (param, *state.values())]
    return results


def zeros_for(param: Tensor) -> Tensor:
    """A buffer that is already computed, so that the first step records the same program as later ones."""
    value = from_host(np.zeros(param.shape, param.dtype._numpy)).moved_to(param.device)
    return wrap(value, formats.in_format(value.spec, None, param._layout))


def step_counter(count: float) -> Tensor:
    """A count on the host, which no program computes."""
    dtype = dtypes.float64 if dtypes.default is dtypes.float64 else dtypes.float32
    return wrap(from_host(np.array(count, dtype._numpy)))


def unless_zero(option: Any) -> Any:
    """None for the number 0, so that the rule can leave its term out. A tensor is not read."""
    return option if isinstance(option, Tensor) or option != 0 else None


def require_nonnegative(name: str, value: Any) -> None:
    if isinstance(value, Tensor) and value.numel() != 1:
        raise ValueError(f"Tensor {name} must be 1-element")
    if not value >= 0:
        raise ValueError(f"Invalid {name}: {value}")


def require_compatible_hints(fused: bool | None, foreach: bool | None, differentiable: bool) -> None:
    if fused and differentiable:
        raise RuntimeError("`fused` does not support `differentiable`")
    if fused and foreach:
        raise RuntimeError("`fused` and `foreach` cannot be `True` together.")


class RuleOptimizer(Optimizer):
    """A subclass says what its update is, in `_update`."""

    # Options that older checkpoints lack, with the values that keep their meaning.
    _later_options: tuple[tuple[str, Any], ...] = ()

    def _update(self, group: Group, steps_taken: float) -> Update:
        raise NotImplementedError

    def _steps_taken(self, group: Group, param: Tensor) -> float:
        """How far along `param` is. Parameters that agree on this are updated together."""
        counter = self.state[param].get("step")
        if counter is None:
            return 0.0
        return float(on_host(counter) if isinstance(counter, Tensor) else counter)

    def _initial_buffer(self, name: str, param: Tensor) -> Tensor:
        return zeros_for(param)

    def _count_step(self, states: Sequence[State], steps_taken: float) -> None:
        counted = step_counter(steps_taken + 1)
        for state in states:
            counter = state.get("step")
            if isinstance(counter, Tensor) and counter._layout is counted._layout:
                assign(counter, counted)
            else:
                state["step"] = step_counter(steps_taken + 1)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            for option, value in self._later_options:
                group.setdefault(option, value)
            for param in group["params"]:
                counter = self.state.get(param, {}).get("step")
                if counter is not None and not (isinstance(counter, Tensor) and counter.device is CPU):
                    self.state[param]["step"] = step_counter(float(counter))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. Returns what `closure` returns."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        previous = modes.grad
        try:
            modes.grad = bool(self.defaults["differentiable"])
            for group in self.param_groups:
                params = [param for param in group["params"] if param._grad is not None]
                # A parameter that is listed twice, or tied through `.data`, takes its updates one after the other.
                distinct = len({(param._storage, param._offset) for param in params}) == len(params)
                for together in [params] if distinct else [[param] for param in params]:
                    self._step_params(group, together)
        finally:
            modes.grad = previous
        return loss

    def _step_params(self, group: Group, params: Sequence[Tensor]) -> None:
        batches: dict[tuple[Any, int, float], list[Tensor]] = {}
        for param in params:
            layout = param._layout
            batches.setdefault((layout.dtype, id(layout.device), self._steps_taken(group, param)), []).append(param)
        for (_, _, steps_taken), batch in batches.items():
            self._step_batch(batch, self._update(group, steps_taken), steps_taken)

    def _step_batch(self, params: Sequence[Tensor], update: Update, steps_taken: float) -> None:
        states = [self.state[param] for param in params] if update.buffers else [{}] * len(params)
        tensors: list[Any] = []
        targets, created = [], []
        for param, state in zip(params, states, strict=True):
            tensors += (param, param._grad)
            targets.append(param)
            for name in update.buffers:
                buffer = state.get(name)
                if buffer is None:
                    buffer = self._initial_buffer(name, param)
                    created.append((state, name, buffer))
                tensors.append(buffer)
                targets.append(buffer)
        numbers, switches = {}, []
        for name, setting in update.settings.items():
            if setting is None or isinstance(setting, bool):
                switches.append((name, setting))
            else:
                numbers[name] = setting if isinstance(setting, Tensor) else float(setting)
        results = _optimizer_step(tensors, [*numbers.values()], update.rule, update.buffers, [*numbers], switches)
        for target, result in zip(targets, results, strict=True):
            assign(target, result)
        self._count_step(states, steps_taken)
        for state, name, buffer in created:
            state[name] = buffer

"""The shell that turns a pure update rule into an optimizer, with one kernel for each batch of like parameters."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._core.tensor.making import wrap
from clorch._core.tensor.mutation import assign_all, before_shared_update, updating
from clorch._operators.batches import like_batches
from clorch._operators.toolkit import Array, Rounding, Tensor, formats
from clorch._runtime.ir.arrays import with_numpy
from clorch._runtime.ir.layout import spec_of
from clorch._runtime.memory.value import Value, from_host
from clorch._runtime.record import segment
from clorch._runtime.record.threads import this_thread
from clorch.autograd.grad_mode import enable_grad
from clorch.optim import _counters
from clorch.optim._capturing import watch_counters
from clorch.optim._counters import Number
from clorch.optim._kernel import _optimizer_step, collapsed
from clorch.optim._rows import Rows
from clorch.optim._sharding import sharded_like
from clorch.optim.optimizer import Optimizer

Group = dict[str, Any]
State = dict[str, Any]

HINTS = (("foreach", None), ("maximize", False), ("differentiable", False), ("capturable", False))
"""Options that most optimizers gained after their first release."""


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
    # The next values of the counters other than `step`.
    counters: Mapping[str, Number] = {}
    # Further settings that are part of the kernel.
    constants: tuple[tuple[str, Any], ...] = ()
    # The buffers that hold a mean over one of the parameter's dimensions, with that dimension.
    means: tuple[tuple[str, int], ...] = ()

    def arguments(self) -> tuple[dict[str, Number], list[tuple[str, Any]]]:
        """The settings that are inputs of the kernel, and those that are part of it."""
        numbers, constants = {}, list(self.constants)
        for name, setting in self.settings.items():
            if setting is None or isinstance(setting, bool):
                constants.append((name, setting))
            else:
                numbers[name] = setting if isinstance(setting, Tensor) else float(setting)
        return numbers, constants


def filled_like(param: Tensor, fill: Number = 0, mean_over: int | None = None) -> Tensor:
    """A buffer that is already computed, so that the first step records the same program as later ones."""
    shape = param.shape if mean_over is None else collapsed(param.shape, mean_over)
    number = float(fill.detach() if isinstance(fill, Tensor) else fill)
    array = with_numpy(np.zeros, shape, param.dtype._numpy)
    if number:
        array[...] = complex(number, number) if param.is_complex() else number
    if param._storage.sharding is None:
        value = from_host(array).moved_to(param.device)
    else:  # Each device is sent only its part.
        value = Value(spec_of(shape, param.dtype, param.device), array)
    has_its_layout = shape == param._layout.shape and mean_over is None
    return sharded_like(
        param, wrap(value, formats.in_format(value.spec, None, param._layout) if has_its_layout else None)
    )


def unless_zero(option: Any) -> Any:
    """None for the number 0, so that the rule can leave its term out. A tensor is not read."""
    return option if isinstance(option, Tensor) or option != 0 else None


def objective(group: Group) -> dict[str, Any]:
    """The settings for `descent_problem`."""
    decay, decoupled = unless_zero(group["weight_decay"]), group.get("decoupled_weight_decay")
    return {
        "weight_decay": None if decoupled else decay,
        "shrinkage": 1 - group["lr"] * decay if decoupled and decay is not None else None,
        "maximize": bool(group["maximize"]),
    }


def descent_problem(
    param: Array, grad: Array, rounded: Rounding, weight_decay: Array | None, shrinkage: Array | None, maximize: bool
) -> tuple[Array, Array]:
    """The parameter after decoupled weight decay, and the gradient of what is to be minimized."""
    if maximize:
        grad = -grad
    if weight_decay is not None:
        grad = rounded(grad + weight_decay * param)
    return param if shrinkage is None else rounded(param * shrinkage), grad


def track_mean(state: State, name: str, sample: Array, weight: Array, rounded: Rounding) -> Array:
    state[name] = rounded(state[name] + weight * (sample - state[name]))
    return state[name]


def track_square(state: State, name: str, sample: Array, decay: Array, weight: Array, rounded: Rounding) -> Array:
    """`weight` is `1 - decay`, worked out in double precision: in float32 that loses four digits."""
    state[name] = rounded(rounded(decay * state[name]) + weight * sample * sample)
    return state[name]


def has_sparse_gradient(param: Tensor) -> bool:
    grad = param._grad
    return type(grad) is not Tensor and grad is not None and grad.layout is not formats.strided


def loss_of(closure: Callable[[], Any] | None) -> Any:
    if closure is None:
        return None
    with enable_grad():
        return closure()


class RuleOptimizer(Optimizer):
    """A subclass says what its update is, in `_update`."""

    # Options that older checkpoints lack, with the values that keep their meaning.
    _later_options: tuple[tuple[str, Any], ...] = ()
    _takes_sparse_gradients = False
    _takes_complex_parameters = True

    def _update(self, group: Group, param: Tensor, counters: Mapping[str, Number]) -> Update:
        """The update for `param` and its like. `counters["step"]` already counts this step."""
        raise NotImplementedError

    def _initial_counters(self, group: Group) -> dict[str, Number]:
        return {"step": 0.0}

    def _initial_buffer(self, group: Group, name: str, param: Tensor) -> Tensor:
        return filled_like(param)

    def _kind(self, group: Group, param: Tensor) -> Hashable:
        """What `_update` looks at in `param`. Parameters that agree on it and on the counters are updated together.

        One with a sparse gradient must be alone.
        """
        return None

    def _is_started(self, group: Group, param: Tensor) -> bool:
        """Whether a step would add nothing to the state of `param`."""
        return bool(self.state.get(param))

    def _check(self, group: Group, param: Tensor) -> None:
        """Raise if `param` cannot take a step. No parameter has changed yet."""
        is_sparse = has_sparse_gradient(param)
        if is_sparse and not self._takes_sparse_gradients:
            raise RuntimeError(
                f"{type(self).__name__} does not support sparse gradients. Use SparseAdam, Adagrad or SGD, "
                "or make the embedding with sparse=False"
            )
        if is_sparse and param.layout is formats.strided and unless_zero(group["weight_decay"]) is not None:
            raise RuntimeError("Sparse gradients need weight_decay=0")
        if not self._takes_complex_parameters and param.is_complex():
            raise RuntimeError(f"{type(self).__name__} does not support complex parameters")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            for option, value in self._later_options:
                group.setdefault(option, value)
            for param in group["params"]:
                self._restore_counters(group, self.state.get(param, {}))

    def _restore_counters(self, group: Group, state: State) -> None:
        for name in self._initial_counters(group).keys() & state.keys():
            state[name] = state[name].cpu() if isinstance(state[name], Tensor) else _counters.stored(state[name])

    def _stepping_params(self) -> Iterator[tuple[Group, list[Tensor]]]:
        for group in self.param_groups:
            yield group, [param for param in group["params"] if param._grad is not None]

    def _can_skip_unread(self) -> bool:
        return self._runs_only(RuleOptimizer.step) and all(
            self._is_started(group, param) and not has_sparse_gradient(param)
            for group, params in self._stepping_params()
            for param in params
        )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. Returns what `closure` returns."""
        loss, work = loss_of(closure), list(self._stepping_params())
        for group, params in work:
            for param in params:
                self._check(group, param)
                if param._storage.shared is not None:
                    before_shared_update([param._grad])
        previous = this_thread().grad
        try:
            this_thread().grad = bool(self.defaults.get("differentiable"))
            for group, params in work:
                # A parameter that is listed twice, or tied through `.data`, takes its updates one after the other.
                distinct = len({(param._storage, param._offset) for param in params}) == len(params)
                for together in [params] if distinct else [[param] for param in params]:
                    with updating(together):
                        self._step_params(group, together)
        finally:
            this_thread().grad = previous
        return loss

    def _step_params(self, group: Group, params: Sequence[Tensor]) -> None:
        initial, may_wait = self._initial_counters(group), self._allowed is None
        batches: dict[Hashable, tuple[list[Tensor], list[State]]] = {}
        for param in params:
            state, layout = self.state.get(param), param._layout
            if state is None:  # An optimizer that needs no state leaves no entry.
                state = {} if self._is_started(group, param) else self.state[param]
            progress = [_counters.identity(state.get(name, first), may_wait) for name, first in initial.items()]
            key = (layout.dtype, id(layout.device), self._kind(group, param), *progress)
            batch = batches.get(key) or batches.setdefault(key, ([], []))
            batch[0].append(param)
            batch[1].append(state)
        for together, states in batches.values():
            _counters.move_for_graph(states, initial, together[0].device)
            watch_counters(states, "step")
            self._step_batch(group, together, states, {name: states[0].get(name, initial[name]) for name in initial})

    def _step_batch(self, group: Group, params: list[Tensor], states: list[State], counters: State) -> None:
        """The arithmetic on single numbers, around the kernels that `_apply` records."""
        allowed = None if self._allowed is None else self._allowed.to(params[0].device)
        before = {
            name: _counters.for_arithmetic(counter, allowed, params[0].device) for name, counter in counters.items()
        }
        counted = before | {"step": before["step"] + 1} if "step" in before else before
        update = self._update(group, params[0], counted)
        created = self._apply(update, group, params, states, allowed)
        for name, number in {**counted, **update.counters}.items():
            self._store_counter(states, name, number if allowed is None else number.where(allowed, before[name]))
        for state, name, buffer in created:
            state[name] = buffer
        segment.if_undone(params[0]._storage.value, self._take_back_count, states, before)

    def _take_back_count(self, states: Sequence[State], before: State) -> None:
        for name, number in before.items():
            if not isinstance(number, Tensor):  # A tensor's write is undone with the parameters'.
                self._store_counter(states, name, number)

    def _store_counter(self, states: Sequence[State], name: str, number: Number) -> None:
        _counters.store(states, name, number)

    def _apply(
        self, update: Update, group: Group, params: list[Tensor], states: list[State], allowed: Tensor | None
    ) -> list[tuple[State, str, Tensor]]:
        """Record the update. Returns the buffers that it had to make, which belong in the state now that it worked."""
        numbers, constants = update.arguments()
        settings = ([*numbers.values()], allowed, update.rule, update.buffers, update.means, [*numbers], constants)
        targets, results, created = [], [], []
        is_sparse = has_sparse_gradient(params[0])
        for places in like_batches(params):
            tensors: list[Any] = []
            for place in places:
                param, state = params[place], states[place]
                tensors += (param, param._grad)
                targets.append(param)
                for name in update.buffers:
                    buffer = state.get(name)
                    if buffer is None:
                        buffer = sharded_like(param, self._initial_buffer(group, name, param))
                        created.append((state, name, buffer))
                    tensors.append(buffer)
                    targets.append(buffer)
            if is_sparse:
                _update_rows(tensors[1], targets, settings)
                return created
            results += _optimizer_step(tensors, *settings)
        assign_all(targets, results)
        return created


def _update_rows(grad: Tensor, targets: Sequence[Tensor], settings: Sequence[Any]) -> None:
    """`targets` are one parameter and its buffers, of which the rule sees only what `grad` names."""
    rows = Rows(grad)
    param, *buffers = map(rows.of, targets)
    for target, result in zip(targets, _optimizer_step([param, rows.grad, *buffers], *settings), strict=True):
        rows.write(target, result)

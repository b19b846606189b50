"""The base class of schedulers."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._runtime.record import capture
from clorch.optim._capturing import stepped_schedulers, watch_last_rates
from clorch.optim.optimizer import Optimizer

Rate = Any
"""A number, or a tensor with one element."""

EPOCH_DEPRECATION_WARNING = (
    "The epoch parameter of step() is deprecated: leave it out. Given an epoch, a scheduler uses its "
    "closed form, which does not combine with other schedulers."
)


def require_optimizer(optimizer: Any) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")


def snapshot(rate: Rate) -> Rate:
    return rate.clone() if isinstance(rate, Tensor) else rate


def options_of(optimizer: Optimizer, option: str) -> list[Rate]:
    return [snapshot(group[option]) for group in optimizer.param_groups]


def set_rates(optimizer: Optimizer, rates: Iterable[Rate]) -> None:
    """A rate that is a tensor stays the same tensor."""
    for group, rate in zip(optimizer.param_groups, rates, strict=False):
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(rate.reshape(()) if isinstance(rate, Tensor) else rate)
        else:
            group["lr"] = rate


def for_each_group(optimizer: Optimizer, name: str, given: Any) -> list[Any]:
    """One value for all groups, or a list with one for each, as a list."""
    count = len(optimizer.param_groups)
    if not isinstance(given, list | tuple):
        return [snapshot(given) for _ in range(count)]
    if len(given) != count:
        raise ValueError(f"Expected {count} values for {name}, one for each parameter group, but got {len(given)}")
    return [snapshot(value) for value in given]


def _at_each_run(step: Callable[..., None]) -> Callable[..., None]:
    """A scheduler's step is Python on numbers, so `clorch.jit` calls it at each replay."""

    @functools.wraps(step)
    def deferred(*args: Any, **kwargs: Any) -> Any:
        recording = capture.current()
        if recording is None:
            return step(*args, **kwargs)
        if any(isinstance(argument, Tensor) for argument in (*args, *kwargs.values())):
            capture.refuse("steps a scheduler on a tensor's value. Do that outside the function")
        stepped_schedulers(recording).append(args[0])
        return capture.on_host(functools.partial(step, *args, **kwargs))

    return deferred


class LRScheduler:
    """Sets each group's rate to what `get_lr` returns. To resume, pass the index of the last epoch as `last_epoch`."""

    _get_lr_called_within_step = False
    _is_initial = False
    _last_lr: list[Rate]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "step" in vars(cls):
            cls.step = _at_each_run(cls.step)  # type: ignore[method-assign]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        require_optimizer(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", snapshot(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"Cannot resume from last_epoch: param_groups[{index}] has no "
                    "'initial_lr'. Load the optimizer's state first"
                )
        self.optimizer = optimizer
        self.base_lrs = options_of(optimizer, "initial_lr")
        self.last_epoch: Any = last_epoch
        if "_scheduled_step" not in vars(optimizer):
            vars(optimizer).update(_scheduled_step=vars(optimizer).get("step"), _opt_called=False)
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count = 0
        self._is_initial = True
        try:
            self.step()
        finally:
            self._is_initial = False

    def state_dict(self) -> dict[str, Any]:
        """Every attribute but the optimizer."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)

    def get_last_lr(self) -> list[Rate]:
        """The rates that the latest step set."""
        if (recording := capture.current()) is not None:
            watch_last_rates(recording, self)
        return self._last_lr

    def get_lr(self) -> list[Rate]:
        """The rates for `last_epoch`. It is for `step` to call."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    @_at_each_run
    def step(self, epoch: Any = None) -> None:
        """Advance by one epoch. Call it after `optimizer.step()`."""
        if self._step_count == 1:
            self._warn_if_out_of_order()
        self._step_count += 1
        if epoch is not None:
            warnings.warn(EPOCH_DEPRECATION_WARNING, UserWarning, stacklevel=3)
        self._update_lr(epoch)

    def _warn_if_out_of_order(self) -> None:
        own = vars(self.optimizer)
        if own.get("step") is not own.get("_scheduled_step"):
            message = (
                "`optimizer.step` was overridden after the scheduler was made, so the "
                "order of their steps cannot be checked."
            )
        elif not own.get("_opt_called"):
            message = "Detected call of `lr_scheduler.step()` ahead of `optimizer.step()`."
        else:
            return
        advice = "Step the optimizer first, or the schedule's first rate is skipped."
        warnings.warn(f"{message} {advice}", UserWarning, stacklevel=4)

    def _update_lr(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._apply(self.get_lr if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr))

    def _apply(self, get_rates: Any) -> None:
        self._get_lr_called_within_step = True
        try:
            set_rates(self.optimizer, get_rates())
        finally:
            self._get_lr_called_within_step = False
        self._last_lr = options_of(self.optimizer, "lr")

    def _warn_outside_step(self) -> None:
        if not self._get_lr_called_within_step:
            message = "`get_lr()` is meant for `step()`. Read the current rates with `get_last_lr()`."
            warnings.warn(message, UserWarning, stacklevel=3)

    def _scaled_rates(self, factor: Any) -> list[Rate]:
        """The present rates times `factor`. Building on them is what lets several schedulers share an optimizer."""
        return [group["lr"] * factor for group in self.optimizer.param_groups]


class _LRScheduler(LRScheduler):
    """The base class's earlier name."""

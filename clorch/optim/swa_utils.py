"""Stochastic weight averaging (Izmailov et al., 2018), and exponential moving averages of weights."""

from __future__ import annotations

import copy
import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import value_of
from clorch._operators.factories import zeros
from clorch._runtime.ir import dtypes
from clorch._runtime.memory.value import Value
from clorch._runtime.record import capture
from clorch.autograd.grad_mode import no_grad
from clorch.nn.modules.batchnorm import _BatchNorm
from clorch.nn.modules.module import Module
from clorch.optim.lr_scheduler._base import LRScheduler, Rate, for_each_group
from clorch.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

_Average = Callable[[Tensor, Tensor, Any], Tensor]
_MultiAverage = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]

# The count that each model's latest update left. While it is still there, it is known not to be zero without a read.
_latest_counts: weakref.WeakKeyDictionary[Module, Value] = weakref.WeakKeyDictionary()


def _move_towards(
    averages: Sequence[Tensor], latest: Sequence[Tensor], weight: Any, exact: _Average, count: Any
) -> None:
    """Integers cannot be interpolated, so they take the truncated result of `exact`."""
    for average, tensor in zip(averages, latest, strict=True):
        if average.is_floating_point() or average.is_complex():
            average.lerp_(tensor, weight)
        else:
            average.copy_(exact(average, tensor, count))


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """An `avg_fn` that keeps `decay` of the average at each update."""
    if decay < 0 or decay > 1:
        raise ValueError(f"Invalid decay value {decay}: it must be between 0 and 1")

    @no_grad()
    def average(ema_param: Tensor, current_param: Tensor, num_averaged: Any) -> Any:
        return decay * ema_param + (1 - decay) * current_param

    return average


def get_swa_avg_fn() -> _Average:
    """An `avg_fn` that weighs all updates equally."""

    @no_grad()
    def average(averaged_param: Tensor, current_param: Tensor, num_averaged: Any) -> Any:
        return averaged_param + (current_param - averaged_param) / (num_averaged + 1)

    return average


def get_ema_multi_avg_fn(decay: float = 0.999) -> _MultiAverage:
    """`get_ema_avg_fn` as a `multi_avg_fn`."""
    exact = get_ema_avg_fn(decay)

    @no_grad()
    def update(averages: Sequence[Tensor], latest: Sequence[Tensor], count: Any) -> None:
        _move_towards(averages, latest, 1 - decay, exact, count)

    return update


def get_swa_multi_avg_fn() -> _MultiAverage:
    """`get_swa_avg_fn` as a `multi_avg_fn`."""
    exact = get_swa_avg_fn()

    @no_grad()
    def update(averages: Sequence[Tensor], latest: Sequence[Tensor], count: Any) -> None:
        weight = 1 / ((count.double() if isinstance(count, Tensor) else count) + 1)
        _move_towards(averages, latest, weight, exact, count)

    return update


def _paired(ours: Iterable[Tensor], theirs: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    return [(own.detach(), other.detach().to(own.device)) for own, other in zip(ours, theirs, strict=False)]


class AveragedModel(Module):
    """A copy of `model`, as `module`, that holds a running average of its parameters. The default is the plain mean.

    `avg_fn(average, latest, count)` returns a new average. `multi_avg_fn` takes lists, and updates the first in place.
    Buffers are averaged too if `use_buffers`, and are otherwise copied.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("Give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", zeros((), dtype=dtypes.int64, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Add the present parameters of `model` to the average."""
        averaged = _paired(self.module.parameters(), model.parameters())
        copied = _paired(self.module.buffers(), model.buffers())
        if self.use_buffers:
            averaged, copied = averaged + copied, []
        if capture.current() is not None:  # A replay must be right for any count, zero included.
            self._average(averaged)
            copied += [(own, own.where(self.n_averaged.to(own.device) != 0, latest)) for own, latest in averaged]
        elif _latest_counts.get(self) is value_of(self.n_averaged) or self.n_averaged:
            self._average(averaged)
        else:
            copied += averaged
        for own, latest in copied:
            own.copy_(latest)
        self.n_averaged.add_(1)
        if capture.current() is None:
            _latest_counts[self] = value_of(self.n_averaged)

    def _average(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        alike: dict[Any, tuple[list[Tensor], list[Tensor]]] = {}
        for own, latest in pairs:
            averages, news = alike.setdefault((own.device, own.dtype), ([], []))
            averages.append(own)
            news.append(latest)
        for (device, dtype), (averages, news) in alike.items():
            count = self.n_averaged.to(device)
            if self.multi_avg_fn is not None:
                self.multi_avg_fn(averages, news, count)
            elif self.avg_fn is None:
                get_swa_multi_avg_fn()(averages, [latest.to(dtype) for latest in news], count)
            else:
                for own, latest in zip(averages, news, strict=True):
                    own.copy_(self.avg_fn(own, latest, count))


def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Recompute batch norm statistics over `loader`. A batch that is a list or tuple starts with the input."""
    momenta = {module: module.momentum for module in model.modules() if isinstance(module, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        model.train()
        with no_grad():
            for batch in loader:
                input = batch[0] if isinstance(batch, list | tuple) else batch
                model(input if device is None else input.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Takes each group's rate to `swa_lr` over `anneal_epochs`, and holds it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        last_epoch: int = -1,
    ) -> None:
        rates = for_each_group(optimizer, "swa_lr", swa_lr)
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}")
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"anneal_epochs must be an int that is at least 0, not {anneal_epochs}")
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        self._anneal_strategy, self.anneal_epochs = anneal_strategy, anneal_epochs
        super().__init__(optimizer, last_epoch)

    def _gap_after(self, steps: int) -> float:
        """The part of the way to `swa_lr` that is still to go."""
        done = min(max(steps / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[Rate]:
        self._warn_outside_step()
        before, now = self._gap_after(self._step_count - 2), self._gap_after(self._step_count - 1)
        kept = now / before if before else 0
        return [group["swa_lr"] * (1 - kept) + group["lr"] * kept for group in self.optimizer.param_groups]

"""What `clorch.jit` must know of an optimizer, to replay its step while a schedule changes its options."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import wrap
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.layout import spec_of
from clorch._runtime.record import capture
from clorch._runtime.record.capture import Capture, Watch

_NUMBER = spec_of((), dtypes.float64, CPU)
_SCHEDULED = ("lr", "betas", "momentum")
_schedulers: weakref.WeakKeyDictionary[Capture, list[Any]] = weakref.WeakKeyDictionary()

READS_A_RATE = "steps a scheduler, and also reads its rate or its epoch. Do one of the two outside the function"


def stepped_schedulers(recording: Capture) -> list[Any]:
    return _schedulers.setdefault(recording, [])


def watch_last_rates(recording: Capture, scheduler: Any) -> None:
    if any(scheduler is stepped for stepped in stepped_schedulers(recording)):
        raise recording.refusal(READS_A_RATE)

    def rates() -> list[Any]:
        return [None if isinstance(rate, Tensor) else rate for rate in scheduler._last_lr]

    seen = rates()
    recording.watches.append(Watch(f"the rate of {type(scheduler).__name__}", lambda: [rates() == seen]))


def _can_vary(name: str, option: Any) -> bool:
    """A momentum of zero leaves a term and a buffer out, so it cannot become a run-time number."""
    numbers = option if type(option) is tuple else (option,)
    return name in _SCHEDULED and all(isinstance(x, int | float) for x in numbers) and (name == "lr" or option != 0)


def _stand_in(group: dict[str, Any], name: str) -> Any:
    if type(group[name]) is tuple:
        return tuple(map(wrap, capture.at_each_run(lambda: group[name], [_NUMBER] * len(group[name]))))
    return wrap(capture.at_each_run(lambda: [group[name]], [_NUMBER])[0])


@contextlib.contextmanager
def captured_step(recording: Capture, optimizer: Any, hooks: Callable[[Any], Iterable[Any]]) -> Iterator[None]:
    """A built-in step gets the options that schedulers set as tensors. Any other change means a new recording."""
    is_built_in, groups = optimizer._can_skip_unread(), optimizer.param_groups
    states = [state.values() for state in optimizer.state.values() if isinstance(state, dict)]

    def look() -> list[Any]:
        found = [optimizer.param_groups, optimizer.state, *optimizer.state.values(), *itertools.chain(*states)]
        found += hooks(optimizer)
        for group in groups:
            found += [None if is_built_in and _can_vary(name, x) else x for name, x in group.items()]
            found += [param._storage for param in group["params"]]
        return found

    recording.optimizers.append(optimizer)
    recording.watches.append(Watch(f"an option or the state of {type(optimizer).__name__}", look))
    varying = [(g, name, x) for g in groups for name, x in g.items() if is_built_in and _can_vary(name, x)]
    try:
        for group, name, _ in varying:
            group[name] = _stand_in(group, name)
        yield
    finally:
        for group, name, option in varying:
            group[name] = option


def watch_counters(states: list[dict[str, Any]], name: str) -> None:
    """Only the first of the counters is read, which is right for as long as all share one value."""
    recording = capture.current()
    if recording is not None:
        storages = [state[name]._storage for state in states if isinstance(state.get(name), Tensor)]
        subject = "which parameters have taken the same number of steps"
        recording.watches.append(Watch(subject, lambda: [each.value is storages[0].value for each in storages]))

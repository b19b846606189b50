"""Keeps replicas bit-identical. A compiled program's rounding depends on where it was cut, and so on what a rank read.

While anything holds the lockstep, each kernel runs by itself, which gives the same bits wherever the work is cut.
Clipping, unscaling and updating are each one kernel for all parameters, and those are compiled.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable
from typing import Any

from clorch._runtime.execute import policy
from clorch._runtime.record import segment
from clorch.distributed import _job
from clorch.optim.optimizer import _stepping, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

_STEP = "step"
# For each model whose gradients were averaged, the ids of the parameters that no optimizer has updated since.
_awaiting_update: dict[int, set[int]] = {}
# For each optimizer, which of its parameters had no gradient at its last step.
_last_skipped: weakref.WeakKeyDictionary[Any, list[bool]] = weakref.WeakKeyDictionary()


def _hold(holder: Any, is_repeat: bool) -> None:
    """`is_repeat` says that the same parameters are updated as last time, so that compiling large kernels pays."""
    segment.flush(policy.Cut.STEP)
    policy.lockstep[holder] = is_repeat


def release(holder: Any) -> None:
    if holder in policy.lockstep:
        segment.flush(policy.Cut.STEP)
        forget(holder)


def forget(holder: Any) -> None:
    """`release` for the garbage collector, which may call at a moment when nothing can be run."""
    policy.lockstep.pop(holder, None)
    _awaiting_update.pop(holder, None)


def hold_until_updated(holder: int, parameters: Iterable[Any], is_repeat: bool = False) -> None:
    if _job.place is not None:
        _hold(holder, is_repeat)
        _awaiting_update[holder] = set(map(id, parameters))


def release_for_closure() -> None:
    """A step's closure may run forward and backward as usual, since the averaging takes hold again."""
    release(_STEP)


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    skipped = [parameter._grad is None for parameter in parameters_of(optimizer)]
    _hold(_STEP, _last_skipped.get(optimizer) == skipped)
    _last_skipped[optimizer] = skipped


def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if len(_stepping.optimizers) > 1:  # An optimizer that wraps this one has yet to finish.
        return
    updated = set(map(id, parameters_of(optimizer)))
    for holder, awaiting in list(_awaiting_update.items()):
        awaiting -= updated
        if not awaiting:
            release(holder)
    release(_STEP)


@functools.cache
def cover_optimizer_steps() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)

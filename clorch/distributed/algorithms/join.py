"""Lets ranks run different numbers of iterations. One that has finished answers the collectives of the others."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from types import TracebackType
from typing import Any

from clorch._operators.construction import tensor
from clorch._runtime.ir.devices import device
from clorch.distributed._groups import resolved
from clorch.distributed._reductions import all_reduce
from clorch.distributed._work import Work

__all__ = ["Join", "JoinHook", "Joinable"]


class JoinHook:
    """What a rank does for one joinable once its own inputs have run out."""

    def main_hook(self) -> None:
        """Take part in the collectives of one iteration of the other ranks."""

    def post_hook(self, is_last_joiner: bool) -> None:
        """Called once, when all ranks have finished."""


class Joinable(abc.ABC):
    """Something that calls collectives in each iteration, and `Join.notify_join_context` before them."""

    _join: Join | None = None

    @abc.abstractmethod
    def join_hook(self, **kwargs: Any) -> JoinHook: ...

    @property
    @abc.abstractmethod
    def join_device(self) -> device: ...

    @property
    @abc.abstractmethod
    def join_process_group(self) -> Any: ...


class Join:
    """A context for the training loop. `joinables` are in the order of their collectives, and get `kwargs`.

    With `throw_on_early_termination`, every rank raises RuntimeError as soon as one has run out of inputs.
    """

    def __init__(
        self,
        joinables: Sequence[Joinable],
        enable: bool = True,
        throw_on_early_termination: bool = False,
        **kwargs: Any,
    ) -> None:
        if not joinables:
            raise ValueError("Join was given no joinables")
        self._joinables, self._group = list(joinables), resolved(joinables[0].join_process_group)
        if any(resolved(each.join_process_group) is not self._group for each in joinables):
            raise ValueError("The joinables of one Join must share a process group")
        self._hooks = [each.join_hook(**kwargs) for each in joinables]
        self._is_enabled, self._throws = enable, throw_on_early_termination

    def __enter__(self) -> None:
        for each in self._joinables:
            each._join = self if self._is_enabled else None

    def __exit__(
        self, type: type[BaseException] | None, value: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if self._is_enabled and type is None:
                self._follow_the_others()
        finally:
            for each in self._joinables:
                each._join = None

    def _follow_the_others(self) -> None:
        is_last = True
        while self._count_running(is_running=False).result()[0].item():
            if self._throws:
                raise RuntimeError("This rank ran out of inputs before the others, and all stop here")
            is_last = False
            for hook in self._hooks:
                hook.main_hook()
        for hook in self._hooks:
            hook.post_hook(is_last)

    def _count_running(self, is_running: bool) -> Work:
        count = tensor([float(is_running)], device=self._joinables[0].join_device)
        all_reduce(count, group=self._group)
        return Work([count])

    @staticmethod
    def notify_join_context(joinable: Joinable) -> Work | None:
        """Tell finished ranks that an iteration follows. The first joinable gets a handle for how many ranks run it."""
        join = joinable._join
        if join is None or joinable is not join._joinables[0]:
            return None
        running = join._count_running(is_running=True)
        if join._throws and running.result()[0].item() < join._group.size():
            raise RuntimeError("Another rank ran out of inputs, and all stop here")
        return running

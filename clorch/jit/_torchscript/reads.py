"""Values that traced code takes out of tensors. A trace keeps the example's, and so the branches that it took."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._runtime.observe.callsite import is_ours
from clorch.autograd import Function
from clorch.jit._torchscript.running import running_as, this_thread

_READERS = ("item", "tolist", "numpy", *(f"__{name}__" for name in ("array", "bool", "int", "float", "index", "len")))

# What each line has read, in order.
Log = dict[tuple[CodeType, int], list[Any]]


class TracerWarning(Warning):
    """A trace may not do for other inputs what the Python does."""

    __module__ = "clorch.jit"


class _Reads:
    def __init__(self, log: Log, is_recording: bool) -> None:
        self.log, self.is_recording = log, is_recording
        self.counts: dict[tuple[CodeType, int], int] = defaultdict(int)

    def answer(self, frame: FrameType, read: Callable[[], Any]) -> Any:
        site = frame.f_code, frame.f_lineno
        if self.is_recording:
            found = read()
            self.log.setdefault(site, []).append(copy.deepcopy(found))
            message = "This line takes a value out of a tensor. The trace keeps it as a constant for all inputs"
            warnings.warn_explicit(message, TracerWarning, frame.f_code.co_filename, frame.f_lineno)
            return found
        position, logged = self.counts[site], self.log.get(site, ())
        self.counts[site] += 1
        return copy.deepcopy(logged[position]) if position < len(logged) else read()


@contextlib.contextmanager
def kept_in(log: Log, is_recording: bool) -> Iterator[None]:
    if is_recording or log:
        _intercept()
    with running_as(_Reads(log, is_recording)):
        yield


def _intercept() -> None:
    """Until something is traced, reading a tensor pays nothing."""
    for name in _READERS:
        method = getattr(Tensor, name)
        if not hasattr(inspect.unwrap(method, stop=lambda each: hasattr(each, "is_traceable")), "is_traceable"):
            setattr(Tensor, name, _traceable(method))


def _traceable(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def read(*args: Any, **kwargs: Any) -> Any:
        reads = this_thread.within
        if type(reads) is not _Reads or (caller := _traced_caller(sys._getframe(1))) is None:
            return method(*args, **kwargs)
        return reads.answer(caller, functools.partial(method, *args, **kwargs))

    vars(read)["is_traceable"] = True
    return read


def _traced_caller(frame: FrameType) -> FrameType | None:
    """None inside an op, which a trace calls anew each time. An `autograd.Function` counts as one."""
    if is_ours(frame):
        return None
    outer: FrameType | None = frame
    while outer is not None and outer.f_code is not Function.apply.__code__:
        outer = outer.f_back
    return frame if outer is None else None

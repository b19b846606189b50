"""`clorch.jit(function)`: decides whether a call runs its Python, is recorded, or is replayed."""

from __future__ import annotations

import functools
import gc
import inspect
import threading
import types
import warnings
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.support.sparse_use import sparse_use
from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import is_hollow
from clorch._runtime.ir import dtypes
from clorch._runtime.record import capture
from clorch._runtime.record.threads import this_thread
from clorch.amp._casting import settings
from clorch.compiler import _calls, _stances
from clorch.jit._recording import Recording
from clorch.jit._replay import Replay, without_graph
from clorch.jit._watching import call_watched
from clorch.nn.parameter import Parameter

_MOST_SIGNATURES = 64
_MOST_VARIANTS = 8
_MISSES_BEFORE_WARNING = 32


class _Variant:
    """A recording is replayed only once a second one has agreed with it."""

    def __init__(self, replay: Replay, is_confirmed: bool) -> None:
        self.replay, self.is_confirmed = replay, is_confirmed


class CapturedFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"clorch.jit takes a function or a module, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._variants: OrderedDict[Any, list[_Variant]] = OrderedDict()
        self._lock = threading.RLock()
        self._misses = 0
        # The signatures with which the function cannot be recorded, and why.
        self._disabled: dict[Any, str] = {}

    def __get__(self, instance: Any, kind: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if this_thread().transforms or this_thread().pack is not None:
            return self._function(*args, **kwargs)
        if _stances.present == "force_eager":
            return self._run_python(args, kwargs)
        tensors: list[Tensor] = []
        key = (_signature((args, kwargs), tensors), _modes())
        if any(map(is_hollow, tensors)):  # A recording's inputs are elements, and these have none of their own.
            return self._run_python(args, kwargs)
        with self._lock:
            if self._disabled and key in self._disabled:
                self._note_miss(self._disabled[key], stacklevel=3)
                return self._run_python(args, kwargs)
            disabled_calls, sparse_ops = _calls.this_thread.disabled_calls, sparse_use.count
            try:
                return self._call(key, args, kwargs, tensors)
            finally:
                if _calls.this_thread.disabled_calls != disabled_calls and key in self._variants:
                    self._disabled[key] = "it calls a function that compiler.disable wraps"
                elif sparse_use.count != sparse_ops and key in self._variants:
                    self._disabled[key] = "it uses sparse tensors, whose sizes depend on their data"

    def _call(self, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Tensor]) -> Any:
        variants = self._variants.get(key)
        if variants is None:
            self._variants[key] = []
            if len(self._variants) > _MOST_SIGNATURES:
                self._disabled.pop(self._variants.popitem(last=False)[0], None)
            self._note_miss("an argument's shape, or one that is not a tensor, keeps changing")
            return self._run_python(args, kwargs)
        self._variants.move_to_end(key)
        variant = next((variant for variant in variants if variant.replay.obstacle() is None), None)
        if variant is not None and variant.is_confirmed:
            self._misses = 0
        elif variant is not None and variant.replay.confuses(tensors):
            return self._run_python(args, kwargs)
        else:
            if variant is None and variants:
                self._note_miss(f"{variants[0].replay.obstacle()} keeps changing")
            variant = self._record(variants, variant, (args, kwargs), tensors)
        if variant.replay.confuses(tensors):
            return self._run_python(args, kwargs)
        return variant.replay.run(tensors, may_compile=variant.is_confirmed)

    def _run_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The first call runs as it would without `jit`. It creates optimizer state, lazy layers and caches."""
        returned = self._function(*args, **kwargs)
        return trees.mapped_where(Tensor, lambda x: without_graph(x.detach(), x.requires_grad), returned)

    def _record(self, variants: list[_Variant], earlier: _Variant | None, call: Any, tensors: list[Tensor]) -> _Variant:
        optimizers = earlier.replay.recording.capture.optimizers if earlier else []
        options = _options(optimizers)
        recording = Recording.of(functools.partial(call_watched, self._function), call, tensors)
        if earlier is not None:
            variants.remove(earlier)
            if _options(optimizers) != options:
                deed = "sets an optimizer's options. Set them outside the function, or step a scheduler"
                raise recording.capture.refusal(deed, self._first_line())
            self._require_repeatable(recording, earlier.replay.recording)
        variants.insert(0, _Variant(Replay(recording, recording.leaked()), is_confirmed=earlier is not None))
        del variants[_MOST_VARIANTS:]
        return variants[0]

    def _require_repeatable(self, recording: Recording, earlier: Recording) -> None:
        difference = recording.difference(earlier)
        if difference is not None:
            raise recording.capture.refusal(difference[0], difference[1] or self._first_line())
        if recording.leaked():
            gc.collect()
        for value in recording.leaked():
            deed = "makes a tensor that it keeps, in a list or an attribute perhaps. Return it, or copy_ it in place"
            raise recording.capture.refusal(deed, recording.line_of(value.slot or 0) or self._first_line())

    def _first_line(self) -> str | None:
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        return code and f'  File "{code.co_filename}", line {code.co_firstlineno}, in {code.co_name}'

    def _note_miss(self, cause: str, stacklevel: int = 4) -> None:
        self._misses += 1
        if self._misses == _MISSES_BEFORE_WARNING:
            message = f"clorch.jit is running this function's Python at every call, because {cause}"
            warnings.warn(message, stacklevel=stacklevel)


def _modes() -> tuple[Any, ...]:
    autocast = this_thread().autocast and (*settings.enabled.values(), *settings.dtypes.values())
    return this_thread().grad, this_thread().inference, dtypes.default, autocast


def _options(optimizers: Sequence[Any]) -> list[Any]:
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    return [x for group in groups for x in group.values() if isinstance(x, int | float)]


def _signature(argument: Any, tensors: list[Tensor]) -> Any:
    """What a recording must have in common with a call. The tensors that may differ are added to `tensors`."""
    if isinstance(argument, Parameter):
        return id(argument), id(argument._storage), argument._requires_grad
    if isinstance(argument, Tensor):
        if argument._requires_grad and this_thread().grad:
            raise capture.CaptureError(
                "clorch.jit cannot send gradients to an argument, unless it is a Parameter. "
                "Pass tensor.detach(), and call requires_grad_() on it inside the function"
            )
        for position, earlier in enumerate(tensors):
            if earlier is argument:
                return position
        tensors.append(argument)
        return argument._layout
    if isinstance(argument, tuple | list):
        return type(argument), *[_signature(item, tensors) for item in argument]
    if isinstance(argument, dict):
        return type(argument), *[(name, _signature(item, tensors)) for name, item in argument.items()]
    if argument.__hash__ is None:
        raise TypeError(
            f"clorch.jit takes tensors, tuples, lists, dicts and hashable values, not {type(argument).__name__}"
        )
    return type(argument), argument.hex() if type(argument) is float else argument  # -0.0 equals 0.0.

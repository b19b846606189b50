"""Records each module's inputs and outputs, each loss, and the gradients and parameters."""

from __future__ import annotations

import collections
import contextlib
import functools
import importlib
import threading
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from clorch._tools.compare.probe.events import FLOW, GRADIENT, INPUT, LOSS, OUTPUT, PARAMETER, Event, digest_of
from clorch._tools.compare.probe.watching import Place, Watcher, is_library, place_of, user_frame

# A loop that evaluates or generates would otherwise fill the recording before the next step.
MOST_CALLS_IN_A_STEP = 32


class _Call(NamedTuple):
    module: Any
    is_recorded: bool
    is_inner: bool
    """It is made by a library's layer, which the two libraries may write differently."""


class _Names:
    """Names for modules or tensors, which it does not keep alive."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[weakref.ref[Any], str]] = {}

    def get(self, item: Any) -> str | None:
        reference, name = self._known.get(id(item), (None, None))
        return name if reference is not None and reference() is item else None

    def add(self, item: Any, name: str) -> bool:
        if is_new := self.get(item) is None:
            self._known.pop(id(item), None)
            self._known[id(item)] = weakref.ref(item), name.replace("._orig_mod", "")
        return is_new

    def alive(self) -> list[tuple[str, Any]]:
        return [(name, item) for reference, name in self._known.values() if (item := reference()) is not None]


class Recorder(Watcher):
    def attach(self, undo: contextlib.ExitStack) -> None:
        super().attach(undo)
        self._modules, self._parameters = _Names(), _Names()
        self._roots: collections.Counter[str] = collections.Counter()
        self._calls: collections.Counter[str] = collections.Counter()
        self._stack: list[_Call] = []
        self._outputs_seen = 0
        self._flows: dict[int, Event] = {}
        self._last_calls: dict[str, tuple[int, Place]] = {}
        self._has_had_backward, self._thread = False, threading.get_ident()
        self._noise = np.random.RandomState(0)
        modules = importlib.import_module(f"{self.torch.__name__}.nn.modules.module")
        optimizers = importlib.import_module(f"{self.torch.__name__}.optim.optimizer")
        undo.callback(modules.register_module_forward_pre_hook(self._before_call).remove)
        undo.callback(modules.register_module_forward_hook(self._after_call, always_call=True).remove)
        undo.callback(optimizers.register_optimizer_step_post_hook(self._after_update).remove)
        self.wrap(undo, self.torch.autograd, "grad", self._grad)

    def is_active(self) -> bool:
        """Other threads are left out, since their turns come in no fixed order."""
        return super().is_active() and threading.get_ident() == self._thread

    def _enter_step(self) -> None:
        """A step lasts until the next one's first call, so that it includes the update."""
        if self._has_had_backward:
            if self.step == self.job.steps:
                self.stop()
            self.step, self._has_had_backward = self.step + 1, False
            self._calls.clear()

    def _has_room_for(self, name: str) -> bool:
        self._calls[name] += 1
        if self._calls[name] == MOST_CALLS_IN_A_STEP + 1:
            self.tell(has_skipped_calls=True)
        return self._calls[name] <= MOST_CALLS_IN_A_STEP

    def _follows(self, module: Any) -> bool:
        """Transforms are seen in the batches that they make, and a compiled module in the one that it wraps."""
        kind = type(module)
        is_passed_over = ".transforms" in kind.__module__ or kind.__name__ == "OptimizedModule"
        return self.is_active() and not (is_library(kind.__module__) and is_passed_over)

    def _before_call(self, module: Any, args: tuple[Any, ...]) -> None:
        if not self._follows(module):
            return
        self._enter_step()
        frame = user_frame()
        if self._modules.get(module) is None:
            self._discover(frame, module)
        name = str(self._modules.get(module))
        if self._stack:
            parent = self._stack[-1]
            home = getattr(type(parent.module).forward, "__module__", None)
            is_layer = is_library(home) and not isinstance(parent.module, self.torch.nn.Sequential)
            call = _Call(module, parent.is_recorded, parent.is_inner or is_layer)
        else:
            call = _Call(module, self._has_room_for(name), is_inner=False)
        self._stack.append(call)
        if call.is_recorded and not call.is_inner:
            self.record(INPUT, name, args[0] if len(args) == 1 else args, place_of(frame))

    def _after_call(self, module: Any, args: tuple[Any, ...], output: Any) -> None:
        if not self._follows(module) or not self._stack or self._stack[-1].module is not module:
            return
        call, name, place = self._stack.pop(), str(self._modules.get(module)), place_of(user_frame())
        self._outputs_seen += 1
        self._last_calls[name] = self._outputs_seen, place
        if call.is_recorded:
            self.record(OUTPUT, name, output, place, is_optional=call.is_inner)
            for label, tensor in self.tensors_in(output, name):
                if tensor.grad_fn is not None:
                    self._outputs_seen += 1
                    tensor.register_hook(functools.partial(self._keep_flow, self._outputs_seen, label, place))

    def _keep_flow(self, order: int, name: str, place: Place, gradient: Any) -> None:
        if self.in_backward and gradient is not None and (digest := digest_of(gradient)) is not None:
            self._flows[order] = Event(self.step, FLOW, name, *place, True, digest)

    def _variables(self, frame: FrameType) -> Iterator[tuple[str, Any]]:
        for name, value in (frame.f_globals | dict(frame.f_locals)).items():
            yield (type(value).__name__ if name == "self" else name), value

    def _discover(self, frame: FrameType, called: Any = None) -> None:
        """Names modules after the variables that hold them, the outermost first."""
        found = [pair for pair in self._variables(frame) if issubclass(type(pair[1]), self.torch.nn.Module)]
        holders = [pair for pair in found if called is None or any(part is called for part in pair[1].modules())]
        holders.sort(key=lambda pair: -len(list(pair[1].modules())))
        for name, root in holders or [(type(called).__name__, called)] * (called is not None):
            if called is None and self._modules.get(root) is not None:
                continue
            if self._modules.get(root) is None and any(True for _ in root.parameters()):
                self._roots[name] += 1
                name += f"#{self._roots[name]}" * (self._roots[name] > 1)
            prefix = self._modules.get(root) or name
            for path, part in root.named_modules(prefix=prefix):
                self._modules.add(part, path)
            for path, parameter in root.named_parameters(prefix=prefix):
                self._add_parameter(path, parameter, frame)

    def _add_parameter(self, name: str, parameter: Any, frame: FrameType) -> None:
        if not self._parameters.add(parameter, name) or isinstance(parameter, self.torch.nn.UninitializedParameter):
            return
        if self.job.nudge and parameter.is_floating_point():
            factors = 1 + self.job.nudge * self._noise.uniform(-1, 1, tuple(parameter.shape))
            parameter.data.mul_(self.torch.as_tensor(factors, device=parameter.device))
        self.record(
            PARAMETER,
            f"{self._parameters.get(parameter)} at its first use",
            parameter,
            place_of(frame),
            is_optional=True,
        )

    def before_backward(self, losses: Any, place: Place) -> None:
        self._enter_step()
        frame = user_frame()
        self._discover(frame)
        for name, value in self._variables(frame):
            for label, tensor in self.tensors_in(value, name) if _is_small(value) else ():
                if tensor.is_leaf and tensor.requires_grad:
                    self._add_parameter(label, tensor, frame)
        self.record(LOSS, "backward()", losses, place)

    def after_backward(self, place: Place) -> None:
        for order in sorted(self._flows, reverse=True):
            self.write(self._flows.pop(order))

        def last_call(name: str) -> tuple[int, Place]:
            return self._last_calls.get(name.rpartition(".")[0], (0, place))

        # In the order in which the backward pass reaches them, so that the first to differ is nearest the cause.
        for name, parameter in sorted(self._parameters.alive(), key=lambda pair: -last_call(pair[0])[0]):
            if parameter.requires_grad and not isinstance(parameter, self.torch.nn.UninitializedParameter):
                gradient = self.torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                self.record(GRADIENT, name, gradient, last_call(name)[1], is_optional=True)
        self._has_had_backward = True

    def _grad(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.in_backward = True
        try:
            gradients = original(*args, **kwargs)
        finally:
            self.in_backward = False
            self._flows.clear()
        frame = user_frame()
        name = f"autograd.grad() at line {frame.f_lineno}"
        if self._has_room_for(name):
            self.record(GRADIENT, name, gradients, place_of(frame), is_optional=True)
        return gradients

    def _after_update(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if not self.is_active():
            return
        place = place_of(user_frame())
        for position, parameter in enumerate(each for group in optimizer.param_groups for each in group["params"]):
            self._parameters.add(parameter, f"{type(optimizer).__name__}'s parameter {position}")
            self.record(
                PARAMETER, f"{self._parameters.get(parameter)} after the update", parameter, place, is_optional=True
            )


def _is_small(value: Any) -> bool:
    """A variable may be a whole data set, which is not worth searching for parameters."""
    return not isinstance(value, (tuple, list, dict)) or len(value) <= 256

"""Loss scaling, which keeps small float16 gradients from underflowing."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from clorch._core.tensor.making import value_of
from clorch._core.tensor.mutation import assign
from clorch._operators.factories import full
from clorch._operators.toolkit import Array, Raw, Tensor, cast, dtypes, op, xp
from clorch._runtime.ir import devices
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import spec_of
from clorch._runtime.memory.value import Value
from clorch._runtime.record import capture, segment
from clorch.autograd.grad_mode import no_grad

if TYPE_CHECKING:
    from clorch.optim.optimizer import Optimizer

__all__ = ["GradScaler"]


@op(portable=True, differentiable=False)
def _unscaled(grads: Sequence[Array], scale: Raw) -> list[Array]:
    """The gradients divided by `scale`, and last whether all of them were finite."""
    factor = cast(1 / cast(scale, dtypes.float64), dtypes.float32)
    wide = [cast(grad, dtypes.widened(dtypes.of(grad))) for grad in grads]
    finite = xp.stack([xp.isfinite(grad).all() for grad in wide]).all()
    return [*(cast(new * cast(factor, new.dtype), old.dtype) for new, old in zip(wide, grads, strict=True)), finite]


def _adapted(
    scale: Array, good_steps: Array, growth: Array, backoff: Array, interval: Array, *flags: Array
) -> list[Array]:
    """The next scale, and the next count of good steps."""
    finite, due = xp.stack(flags).all(), good_steps + 1 == interval
    changed = cast(cast(scale, dtypes.float64) * xp.where(finite, growth, backoff), dtypes.float32)
    keeps = finite & ~(due & xp.isfinite(changed))
    return [xp.where(keeps, scale, changed), xp.where(finite & ~due, good_steps + 1, 0)]


@functools.cache
def _adaptation(device: devices.device, flag_count: int) -> Kernel:
    """Not an op, since one this small would run at once on the CPU, and so wait for the step just launched."""
    state = [spec_of((), dtype, device) for dtype in (dtypes.float32, dtypes.int64)]
    options = [spec_of((), dtype, devices.CPU) for dtype in (dtypes.float64, dtypes.float64, dtypes.int64)]
    flags = [spec_of((), dtypes.bool, device)] * flag_count
    return Kernel("adapt_scale", {}, _adapted, [*state, *options, *flags], state, device, portable=True)


@dataclasses.dataclass
class _Progress:
    """What has happened to one optimizer since the last update."""

    # Whether all its gradients were finite, or None if it had none.
    finite: Tensor | None = None
    stepped: bool = False


def _store(target: Tensor, value: Value) -> None:
    """In place, so that a captured step can repeat it, and unseen by a graph that saved the old scale."""
    target._storage.write(target._layout, 0, value)


def _gradients(optimizer: Optimizer) -> list[Tensor]:
    grads = (param._grad for group in optimizer.param_groups for param in group["params"])
    return [grad._values() if grad.is_sparse else grad for grad in grads if grad is not None]


def _are_finite(grads: Sequence[Tensor], scale: Tensor, *, unscales: bool) -> Tensor | None:
    by_device: dict[devices.device, list[Tensor]] = {}
    for grad in grads:
        by_device.setdefault(grad.device, []).append(grad)
    found = None
    with no_grad():
        for device, together in by_device.items():
            *results, finite = _unscaled(together, scale.to(device))
            found = finite.to(scale.device) if found is None else found & finite.to(scale.device)
            for grad, result in zip(together, results, strict=True) if unscales else ():
                assign(grad, result)
    return found


class GradScaler:
    """Multiplies the loss by a scale, and divides the gradients by it.

    A step whose gradients overflow is skipped, and the scale shrinks. After `growth_interval` good steps it grows.
    With a built-in optimizer, all of that is decided inside the step's program.
    """

    _unscales_float16 = False

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cuda" and not devices.gpu_count():
            warnings.warn("GradScaler is switched off, because CUDA is not available.", stacklevel=2)
            enabled = False
        if enabled and growth_factor <= 1:
            raise AssertionError(f"The growth factor must be > 1.0, but it is {growth_factor}")
        if enabled and backoff_factor >= 1:
            raise AssertionError(f"The backoff factor must be < 1.0, but it is {backoff_factor}")
        self._enabled, self._init_scale, self._init_good_steps = enabled, init_scale, 0
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        # These are made on the device of the first loss.
        self._scale: Tensor | None = None
        self._good_steps: Tensor | None = None
        self._progress: dict[int, _Progress] = {}

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each tensor in an iterable, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            scale = self._start(outputs.device) if self._scale is None else self._scale
            # A tensor, not a number, so that a float16 loss is widened before it can overflow.
            return outputs * scale.to(outputs.device)
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise ValueError(f"scale() takes a tensor or an iterable of them, not {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def _start(self, device: devices.device) -> Tensor:
        scale: Tensor = full((), self._init_scale, dtype=dtypes.float32, device=device)
        self._scale, self._good_steps = scale, full((), self._init_good_steps, dtype=dtypes.int64, device=device)
        return scale

    def _started(self, action: str) -> tuple[Tensor, Tensor]:
        """The scale and the count of good steps."""
        if self._scale is None or self._good_steps is None:
            raise AssertionError(f"Attempted {action}, but no loss has gone through scaler.scale() yet")
        if (recording := capture.current()) is not None:
            recording.watches.append(capture.Watch("an option or the state of GradScaler", self._settings))
        return self._scale, self._good_steps

    def _settings(self) -> tuple[Any, ...]:
        return self._scale, self._growth_factor, self._backoff_factor, self._growth_interval

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale now, so that they can be clipped before `step`."""
        if not self._enabled:
            return
        scale, _ = self._started("unscale_")
        progress = self._progress.get(id(optimizer))
        if progress is not None and progress.stepped:
            raise RuntimeError("Call unscale_() before step(), not after it.")
        if progress is not None:
            raise RuntimeError(
                "This optimizer's gradients are already unscaled. Call update() before the next unscale_()."
            )
        grads = _gradients(optimizer)
        if not self._unscales_float16 and any(grad.dtype is dtypes.float16 for grad in grads):
            raise ValueError("Attempting to unscale FP16 gradients. Keep the parameters in float32")
        self._progress[id(optimizer)] = _Progress(_are_finite(grads, scale, unscales=True))

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients if that is still to do, and step the optimizer if they are all finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("An enabled GradScaler cannot step with a closure.")
        scale, _ = self._started("step")
        is_scaled = id(optimizer) not in self._progress
        unscales_itself = getattr(optimizer, "_step_supports_amp_scaling", False)
        if is_scaled and not unscales_itself:
            self.unscale_(optimizer)
        progress = self._progress.get(id(optimizer))
        if progress is None:
            progress = _Progress(_are_finite(_gradients(optimizer), scale, unscales=False))
        if progress.stepped:
            raise RuntimeError("This optimizer has already stepped. Call update() before the next step().")
        if progress.finite is None:
            raise AssertionError(
                "GradScaler has nothing to check for infs: no parameter of this optimizer has a gradient"
            )
        if unscales_itself:
            result = self._step_itself(optimizer, scale if is_scaled else None, progress.finite, args, kwargs)
            self._progress.setdefault(id(optimizer), progress).stepped = True
        elif not args and hasattr(type(optimizer), "_step_if"):
            result = optimizer._step_if(progress.finite, **kwargs)
        else:
            result = optimizer.step(*args, **kwargs) if progress.finite else None
        progress.stepped = True
        return result

    def _step_itself(self, optimizer: Any, scale: Tensor | None, finite: Tensor, args: Any, kwargs: Any) -> Any:
        """For an optimizer that divides by `grad_scale`, and skips its step if `found_inf` is not 0."""
        if "grad_scaler" in inspect.signature(optimizer.step).parameters:
            message = "A step that takes grad_scaler is deprecated. Read optimizer.grad_scale and optimizer.found_inf"
            warnings.warn(message, FutureWarning, stacklevel=3)
            return optimizer.step(*args, **kwargs, grad_scaler=self)
        own = getattr(optimizer, "grad_scale", None)
        optimizer.grad_scale = own if scale is None else scale * (1 if own is None else own)
        optimizer.found_inf = (~finite).float()
        try:
            return optimizer.step(*args, **kwargs)
        finally:
            del optimizer.grad_scale, optimizer.found_inf

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End the iteration: adapt the scale, or set it to `new_scale`."""
        if not self._enabled:
            return
        scale, good_steps = self._started("update")
        flags = [value_of(progress.finite) for progress in self._progress.values() if progress.finite is not None]
        if isinstance(new_scale, Tensor):
            if new_scale.numel() != 1 or new_scale.requires_grad:
                raise AssertionError("new_scale takes a float, or a one-element tensor that needs no gradient")
            _store(scale, value_of(new_scale.reshape(()).to(scale)))
        elif new_scale is not None:
            _store(scale, value_of(scale.new_full((), new_scale)))
        elif not flags:
            raise AssertionError("update() has no inf check to act on. Call scaler.step() first")
        else:
            options = float(self._growth_factor), float(self._backoff_factor), int(self._growth_interval)
            operands = [value_of(scale), value_of(good_steps), *options, *flags]
            results = segment.record(_adaptation(scale.device, len(flags)), operands)
            _store(scale, results[0])
            _store(good_steps, results[1])
        self._progress = {}

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        """This reads a value, so it waits for the step."""
        if not self._enabled:
            return 1.0
        return self._init_scale if self._scale is None else float(self._scale)

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """Empty if the scaler is disabled."""
        if not self._enabled:
            return {}
        return {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": self._init_good_steps if self._good_steps is None else int(self._good_steps),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("Cannot load an empty state. A disabled GradScaler may have saved it")
        self._init_scale, self._init_good_steps = state_dict["scale"], state_dict["_growth_tracker"]
        self._growth_factor, self._backoff_factor = state_dict["growth_factor"], state_dict["backoff_factor"]
        self._growth_interval = state_dict["growth_interval"]
        if self._scale is not None:
            self._start(self._scale.device)

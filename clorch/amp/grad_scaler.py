"""Loss scaling, which keeps small float16 gradients from underflowing."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from clorch._core.mutation import assign
from clorch._ops.factories import full
from clorch._ops.toolkit import Array, Raw, Tensor, cast, dtypes, op, xp
from clorch._runtime import devices
from clorch.autograd.grad_mode import no_grad
from clorch.optim.optimizer import Optimizer

__all__ = ["GradScaler"]


@op(portable=True, differentiable=False)
def _unscaled(grads: Sequence[Array], factor: Raw) -> list[Array]:
    """The gradients times `factor`, and last whether all of them were finite."""
    wide = [cast(grad, dtypes.widened(dtypes.of(grad))) for grad in grads]
    finite = xp.stack([xp.isfinite(grad).all() for grad in wide]).all()
    return [*(cast(new * cast(factor, new.dtype), old.dtype) for new, old in zip(wide, grads, strict=True)), finite]


@np.errstate(over="ignore")
def _in_float32(number: float) -> float:
    return float(np.float32(number))


@dataclasses.dataclass
class _Progress:
    """What has happened to one optimizer since the last update."""

    finite_by_device: list[Tensor]
    stepped: bool = False

    def is_finite(self) -> bool:
        return all(self.finite_by_device)


class GradScaler:
    """Multiplies the loss by a scale, and divides the gradients by it.

    A step whose gradients overflow is skipped, and the scale shrinks. After `growth_interval` good steps it grows.
    Deciding whether to skip reads a value, so an enabled scaler splits a training step into two programs.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cuda" and not devices.gpus():
            warnings.warn("GradScaler is enabled, but CUDA is not available. Disabling.", stacklevel=2)
            enabled = False
        if enabled and growth_factor <= 1:
            raise AssertionError(f"The growth factor must be > 1.0, but it is {growth_factor}")
        if enabled and backoff_factor >= 1:
            raise AssertionError(f"The backoff factor must be < 1.0, but it is {backoff_factor}")
        self._enabled, self._current_scale = enabled, init_scale
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval, self._good_steps = growth_interval, 0
        self._has_scaled = False
        self._progress: dict[int, _Progress] = {}

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each tensor in an iterable, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            self._has_scaled, self._current_scale = True, _in_float32(self._current_scale)
            # A tensor, not a number, so that a float16 loss is widened before it can overflow.
            return outputs * full((), self._current_scale, dtype=dtypes.float32, device=outputs.device)
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise ValueError(f"outputs must be a Tensor or an iterable of Tensors, not {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def _require_scaled(self, action: str) -> None:
        if not self._has_scaled:
            raise AssertionError(f"Attempted {action}, but no loss has gone through scaler.scale() yet")

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale now, so that they can be clipped before `step`."""
        if not self._enabled:
            return
        self._require_scaled("unscale_")
        progress = self._progress.get(id(optimizer))
        if progress is not None and progress.stepped:
            raise RuntimeError("unscale_() is being called after step().")
        if progress is not None:
            raise RuntimeError("unscale_() has already been called on this optimizer since the last update().")
        by_device: dict[devices.device, list[Tensor]] = {}
        for grad in (param._grad for group in optimizer.param_groups for param in group["params"]):
            if grad is not None:
                if grad.dtype is dtypes.float16:
                    raise ValueError("Attempting to unscale FP16 gradients. Keep the parameters in float32")
                by_device.setdefault(grad.device, []).append(grad)
        factor = _in_float32(1 / self._current_scale) if self._current_scale else math.inf
        progress = self._progress[id(optimizer)] = _Progress([])
        with no_grad():
            for grads in by_device.values():
                *results, finite = _unscaled(grads, factor)
                progress.finite_by_device.append(finite)
                for grad, result in zip(grads, results, strict=True):
                    assign(grad, result)

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients if that is still to do, and step the optimizer if they are all finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("Closure use is not currently supported if GradScaler is enabled.")
        self._require_scaled("step")
        if id(optimizer) not in self._progress:
            self.unscale_(optimizer)
        progress = self._progress[id(optimizer)]
        if progress.stepped:
            raise RuntimeError("step() has already been called since the last update().")
        if not progress.finite_by_device:
            raise AssertionError("No inf checks were recorded for this optimizer: no parameter has a gradient")
        result = optimizer.step(*args, **kwargs) if progress.is_finite() else None
        progress.stepped = True
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End the iteration: adapt the scale, or set it to `new_scale`."""
        if not self._enabled:
            return
        self._require_scaled("update")
        if new_scale is not None:
            self._current_scale = _in_float32(float(new_scale))
        elif not any(progress.finite_by_device for progress in self._progress.values()):
            raise AssertionError("No inf checks were recorded prior to update. Call scaler.step() first")
        elif not all(progress.is_finite() for progress in self._progress.values()):
            self._current_scale, self._good_steps = _in_float32(self._current_scale * self._backoff_factor), 0
        elif self._good_steps + 1 == self._growth_interval:
            grown = _in_float32(self._current_scale * self._growth_factor)
            self._current_scale, self._good_steps = grown if math.isfinite(grown) else self._current_scale, 0
        else:
            self._good_steps += 1
        self._progress = {}

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._current_scale if self._enabled else 1.0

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
            "scale": self._current_scale,
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": self._good_steps,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("The source state dict is empty. It may have been saved from a disabled GradScaler")
        self._current_scale, self._good_steps = state_dict["scale"], state_dict["_growth_tracker"]
        self._growth_factor, self._backoff_factor = state_dict["growth_factor"], state_dict["backoff_factor"]
        self._growth_interval = state_dict["growth_interval"]

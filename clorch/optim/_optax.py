"""An optimizer that runs an optax transformation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._core.dispatch.signature import as_number
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import value_of, wrap
from clorch._core.tensor.mutation import assign
from clorch._operators.interchange.calling import as_operand
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.record import segment
from clorch._runtime.system.deferred import jax
from clorch.autograd.grad_mode import no_grad
from clorch.optim._checks import require_nonnegative
from clorch.optim._sharding import is_dtensor
from clorch.optim._shell import Group, loss_of
from clorch.optim._transformations import Call, Problem, start_of, step_kernel
from clorch.optim.optimizer import Optimizer, ParamsT

__all__ = ["Optax"]

_STATE = "optax"
_GROUP_KEYS = {"params", "param_names", "lr", "initial_lr"}


def _spec(operand: Any) -> Spec | None:
    """None for what is neither a tensor nor a number that may vary."""
    if isinstance(operand, Tensor):
        return operand._layout.spec
    return spec_of((), dtypes.resolve(type(operand)), devices.CPU) if type(operand) in (int, float) else None


def _on(device: devices.device, argument: Any) -> Any:
    if isinstance(argument, Tensor | jax.Array | np.ndarray):
        return as_operand(argument, device).to(device)
    return as_number(argument)


def _record(kernel: Kernel, operands: Sequence[Any]) -> list[Tensor]:
    values = [value_of(each) if isinstance(each, Tensor) else each for each in operands if _spec(each) is not None]
    return list(map(wrap, segment.record(kernel, values)))


class Optax(Optimizer):
    """Steps with an optax `GradientTransformation`, which sees the parameters of all groups at once.

    It gets them as a dictionary if they are named, and otherwise as a list. Each update is multiplied by its group's
    `lr`, which is what a scheduler changes. `state["optax"]` maps each path in the transformation's state to a tensor.
    """

    __module__ = "clorch.optim"

    def __init__(self, params: ParamsT, transformation: Any, *, lr: float | Tensor = 1.0) -> None:
        if not all(callable(getattr(transformation, name, None)) for name in ("init", "update")):
            raise TypeError(
                f"Expected a GradientTransformation such as optax.adam(1e-3), not {type(transformation).__name__}"
            )
        require_nonnegative(lr)
        self.transformation = transformation
        super().__init__(params, {"lr": lr})

    def add_param_group(self, param_group: Group) -> None:
        """Add a group, before the first step. Its only option is `lr`."""
        if self.state:
            raise RuntimeError("The transformation's state already covers the parameters. Make a new optimizer")
        if isinstance(param_group, dict) and not _GROUP_KEYS.issuperset(param_group):
            raise ValueError(
                f"An Optax group takes no {sorted(param_group.keys() - _GROUP_KEYS)}. "
                "To treat parameters differently, use optax.masked or optax.partition"
            )
        super().add_param_group(param_group)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"transformation": self.transformation}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "transformation" not in state and state["state"]:  # It comes from `load_state_dict`.
            state["state"][_STATE] = self._fitted(state["state"].get(_STATE, {}), state["param_groups"])
        super().__setstate__(state)

    def _fitted(self, saved: dict[str, Tensor], groups: Sequence[Group]) -> dict[str, Tensor]:
        start = start_of(self._problem(groups))
        expected = {path: spec.shape for path, spec in zip(start.paths, start.kernel.outputs, strict=True)}
        different = set(expected.items()) ^ {(path, tuple(tensor.shape)) for path, tensor in saved.items()}
        if different:
            raise ValueError(
                f"The loaded state is for another transformation or other parameters. See {min(different)[0]!r}"
            )
        return {path: saved[path].to(start.kernel.device, copy=True) for path in start.paths}

    def _problem(self, groups: Sequence[Group]) -> Problem:
        if any(is_dtensor(param) for group in groups for param in group["params"]):
            raise NotImplementedError("Optax would see only this rank's part of a DTensor. Use a built-in optimizer")
        specs = tuple([param._layout.spec for group in groups for param in group["params"]])
        if len({id(spec.device) for spec in specs}) > 1:
            raise RuntimeError("Optax needs all its parameters on one device")
        names = tuple([name for group in groups for name in group.get("param_names", ())])
        if len(set(names)) < len(names):
            raise ValueError("Optax needs a different name for each parameter")
        return Problem(self.transformation.init, self.transformation.update, specs, names or None)

    def _can_skip_unread(self) -> bool:
        return self._runs_only(Optax.step)

    def step(self, closure: Callable[[], Any] | None = None, **extra: Any) -> Any:
        """Update the parameters that have gradients. `extra`, such as `value=loss`, goes to the transformation.

        A parameter with no gradient stays as it is, and the transformation sees zeros for it.
        """
        loss = loss_of(closure)
        params = [param for group in self.param_groups for param in group["params"]]
        if any(param._grad is not None for param in params):
            with no_grad():
                self._transform(params, extra)
        return loss

    def _transform(self, params: list[Tensor], extra: dict[str, Any]) -> None:
        problem, device = self._problem(self.param_groups), params[0].device
        start = start_of(problem)
        state = self.state.get(_STATE) or dict(zip(start.paths, _record(start.kernel, params), strict=True))
        grads, kept = [param._grad for param in params], [state[path].to(device) for path in start.paths]
        rates = [_on(device, group["lr"]) for group in self.param_groups]
        leaves, structure = jax.tree.flatten(extra)
        extras, allowed = [_on(device, leaf) for leaf in leaves], _on(device, self._allowed)
        call = Call(
            grads=tuple(map(_spec, grads)),
            state=tuple(map(_spec, kept)),
            rates=tuple(map(_spec, rates)),
            group_sizes=tuple([len(group["params"]) for group in self.param_groups]),
            extras=tuple([_spec(leaf) or leaf for leaf in extras]),
            extras_structure=structure,
            allowed=_spec(allowed),
        )
        results = iter(_record(step_kernel(problem, call), [*params, *grads, *kept, *rates, *extras, allowed]))
        for param in params:
            if param._grad is not None:
                assign(param, next(results))
        for path, old, new in zip(start.paths, kept, results, strict=True):
            state[path] = assign(old, new) if old._layout.spec is new._layout.spec else new
        self.state[_STATE] = state

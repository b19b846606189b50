"""Limited-memory BFGS (Liu and Nocedal, 1989)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch._operators.mathematics.complex_numbers import view_as_real
from clorch.autograd.grad_mode import no_grad
from clorch.optim._checks import require_nonnegative
from clorch.optim._line_search import Point, WolfeSearch
from clorch.optim._shell import Group, State, loss_of
from clorch.optim.optimizer import Optimizer, ParamsT

__all__ = ["LBFGS"]

_LEAST_CURVATURE = 1e-10
# For each remembered step: the change in the gradient, the step itself, and the reciprocal of their product.
_HISTORY = ("old_dirs", "old_stps", "ro")


def _real(tensor: Tensor) -> Any:
    return view_as_real(tensor) if tensor.is_complex() else tensor


class _Problem:
    """The parameters as one real vector, and the closure as a function of it."""

    def __init__(self, params: list[Tensor], closure: Callable[[], Any], state: State) -> None:
        self.params, self.closure, self.state = params, closure, state
        self.evaluations = 0

    def evaluate(self) -> tuple[Any, Tensor]:
        loss = loss_of(self.closure)
        self.evaluations += 1
        self.state["func_evals"] += 1
        grads = [param.new_zeros(param.shape) if param.grad is None else param.grad for param in self.params]
        return loss, cat([_real(grad).reshape(-1) for grad in grads])

    def move(self, direction: Tensor, length: Any) -> None:
        targets = [_real(param) for param in self.params]
        for target, part in zip(targets, direction.split([target.numel() for target in targets]), strict=True):
            target.add_(part.view_as(target), alpha=length)

    def search(self, start: Point, direction: Tensor, length: Any, budget: int) -> Point:
        origin = [param.clone() for param in self.params]

        def probe(length: Any) -> Point:
            self.move(direction, length)
            loss, grad = self.evaluate()
            for param, saved in zip(self.params, origin, strict=True):
                param.copy_(saved)
            return Point(length, float(loss), grad, grad.dot(direction))

        return WolfeSearch(probe, start, direction.abs().max(), budget).run(length)


def _remember(state: State, grad: Tensor, history_size: int) -> None:
    """Add the latest step to the history, unless it would make the Hessian's estimate indefinite."""
    change, step = grad - state["prev_flat_grad"], state["d"] * state["t"]
    curvature = change.dot(step)
    if curvature > _LEAST_CURVATURE:
        for name, latest in zip(_HISTORY, (change, step, 1 / curvature), strict=True):
            if len(state[name]) == history_size:
                state[name].pop(0)
            state[name].append(latest)
        state["H_diag"] = curvature / change.dot(change)


def _newton_direction(state: State, grad: Tensor, history_size: int) -> Tensor:
    """The two-loop recursion, which multiplies `-grad` by the estimate of the inverse Hessian."""
    history = list(enumerate(zip(*(state[name] for name in _HISTORY), strict=True)))
    shares = state.setdefault("al", [None] * history_size)
    direction = -grad
    for index, (change, step, inverse_curvature) in reversed(history):
        shares[index] = step.dot(direction) * inverse_curvature
        direction = direction.addcmul(change, shares[index], value=-1)
    direction = direction * state["H_diag"]
    for index, (change, step, inverse_curvature) in history:
        direction = direction.addcmul(step, shares[index] - change.dot(direction) * inverse_curvature)
    return direction


def _plan_move(state: State, group: Group, loss: float, grad: Tensor) -> None:
    """Choose the direction `d` and the first length `t` to try along it."""
    lr = group["lr"].reshape(()) if isinstance(group["lr"], Tensor) else group["lr"]
    state["n_iter"] += 1
    if state["n_iter"] == 1:
        state.update(d=-grad, t=min(1.0, 1 / grad.abs().sum()) * lr, old_dirs=[], old_stps=[], ro=[], H_diag=1)
    else:
        _remember(state, grad, group["history_size"])
        state.update(d=_newton_direction(state, grad, group["history_size"]), t=lr)
    state.update(prev_flat_grad=grad, prev_loss=loss)


class LBFGS(Optimizer):
    """A quasi-Newton method. Each `step` runs up to `max_iter` iterations, and reads values to steer them."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        require_nonnegative(lr)
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)
        if len(self.param_groups) != 1:
            raise ValueError("LBFGS takes a single parameter group")

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """`closure` clears the gradients, computes the loss and its gradients, and returns the loss.

        Returns the first loss.
        """
        if len(self.param_groups) != 1:
            raise AssertionError(f"LBFGS needs exactly one parameter group, but has {len(self.param_groups)}")
        group = self.param_groups[0]
        state = self.state[group["params"][0]]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)
        problem = _Problem(group["params"], closure, state)
        with no_grad():
            loss, grad = problem.evaluate()
            if not grad.abs().max() <= group["tolerance_grad"]:
                _iterate(problem, group, float(loss), grad)
        return loss


def _iterate(problem: _Problem, group: Group, loss: float, grad: Tensor) -> None:
    state, least_change = problem.state, group["tolerance_change"]
    if group["line_search_fn"] not in (None, "strong_wolfe"):
        raise RuntimeError(f"line_search_fn must be None or 'strong_wolfe', not {group['line_search_fn']!r}")
    for remaining in reversed(range(group["max_iter"])):
        _plan_move(state, group, loss, grad)
        direction, slope = state["d"], grad.dot(state["d"])
        if slope > -least_change:
            return
        if group["line_search_fn"] is not None:
            budget = group["max_eval"] - problem.evaluations
            state["t"], loss, grad, _ = problem.search(Point(0, loss, grad, slope), direction, state["t"], budget)
        problem.move(direction, state["t"])
        if not remaining:
            return
        if group["line_search_fn"] is None:
            found, grad = problem.evaluate()
            loss = float(found)
        if (
            problem.evaluations >= group["max_eval"]
            or grad.abs().max() <= group["tolerance_grad"]
            or (direction * state["t"]).abs().max() <= least_change
            or abs(loss - state["prev_loss"]) < least_change
        ):
            return

"""The functional forms of the commonest optimizers. Each lends the caller's tensors to the class for one step.

`foreach`, `fused`, `capturable` and the arguments that start with `has_` are hints.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch.optim import SGD, Adam, AdamW
from clorch.optim._shell import RuleOptimizer

_Tensors = Sequence[Tensor]


def _step(
    kind: type[RuleOptimizer], params: _Tensors, grads: _Tensors, state: dict[str, Sequence[Any]], **options: Any
) -> list[dict[str, Any]]:
    """Returns each parameter's state after the step."""
    if not params:
        return []
    aliases = [param.detach() for param in params]
    optimizer = kind(aliases, **options)
    for place, (alias, grad) in enumerate(zip(aliases, grads, strict=True)):
        alias.grad = grad
        optimizer.state[alias] = {name: tensors[place] for name, tensors in state.items()}
    # Not `step`, whose hooks are for the caller's own optimizer.
    for alias in aliases:
        optimizer._check(optimizer.param_groups[0], alias)
    optimizer._step_params(optimizer.param_groups[0], aliases)
    return [optimizer.state[alias] for alias in aliases]


def _require_plain(grad_scale: Tensor | None, found_inf: Tensor | None, differentiable: bool = False) -> None:
    if grad_scale is not None or found_inf is not None or differentiable:
        raise NotImplementedError("grad_scale, found_inf and differentiable need the optimizer's class in clorch")


def adam(
    params: _Tensors,
    grads: _Tensors,
    exp_avgs: _Tensors,
    exp_avg_sqs: _Tensors,
    max_exp_avg_sqs: _Tensors,
    state_steps: _Tensors,
    foreach: bool | None = None,
    capturable: bool = False,
    differentiable: bool = False,
    fused: bool | None = None,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
    has_complex: bool = False,
    decoupled_weight_decay: bool = False,
    *,
    amsgrad: bool,
    beta1: float | Tensor,
    beta2: float | Tensor,
    lr: float | Tensor,
    weight_decay: float,
    eps: float,
    maximize: bool,
) -> None:
    _require_plain(grad_scale, found_inf, differentiable)
    if not all(isinstance(step, Tensor) for step in state_steps):
        raise RuntimeError("state_steps must be a list of tensors of one element")
    state = {"step": state_steps, "exp_avg": exp_avgs, "exp_avg_sq": exp_avg_sqs}
    state |= {"max_exp_avg_sq": max_exp_avg_sqs} if amsgrad else {}
    betas = [beta if isinstance(beta, Tensor) else float(beta) for beta in (beta1, beta2)]
    options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
    after = _step(AdamW if decoupled_weight_decay else Adam, params, grads, state, maximize=maximize, **options)
    for step, own in zip(state_steps, after, strict=True):
        if own["step"] is not step:
            step.copy_(own["step"])


adamw = functools.partial(adam, decoupled_weight_decay=True)


def sgd(
    params: _Tensors,
    d_p_list: _Tensors,
    momentum_buffer_list: list[Tensor | None],
    has_sparse_grad: bool = False,
    foreach: bool | None = None,
    fused: bool | None = None,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
    *,
    weight_decay: float,
    momentum: float,
    lr: float,
    dampening: float,
    nesterov: bool,
    maximize: bool,
) -> None:
    _require_plain(grad_scale, found_inf)
    options = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
    state: dict[str, Sequence[Any]] = {"momentum_buffer": momentum_buffer_list} if momentum else {}
    after = _step(SGD, params, d_p_list, state, nesterov=nesterov and bool(momentum), maximize=maximize, **options)
    if momentum:
        momentum_buffer_list[:] = [own["momentum_buffer"] for own in after]

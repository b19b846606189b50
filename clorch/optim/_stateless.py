"""Lends an optimizer to other parameters and state."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch.optim.optimizer import Optimizer, StateDict


def _require_fit(optimizer: Optimizer, param_count: int, saved: Any) -> None:
    if not optimizer.state:
        raise RuntimeError("The optimizer's state is not initialized. Take a step first")
    parts = {"state": dict, "param_groups": list}
    if not isinstance(saved, dict) or not all(isinstance(saved.get(key), kind) for key, kind in parts.items()):
        raise RuntimeError("swapin_optim_state must have the form of optimizer.state_dict()")
    sizes = [len(group["params"]) for group in optimizer.param_groups]
    if [group.keys() for group in saved["param_groups"]] != [group.keys() for group in optimizer.param_groups]:
        raise RuntimeError("swapin_optim_state must have the optimizer's parameter groups, each with the same options")
    if [len(group["params"]) for group in saved["param_groups"]] != sizes or param_count < sum(sizes):
        raise RuntimeError(f"The optimizer's groups have {sizes} parameters, and what is swapped in must match that")
    unknown = saved["state"].keys() - {key for group in saved["param_groups"] for key in group["params"]}
    if unknown:
        raise RuntimeError(f"swapin_optim_state has state for {unknown}, which its parameter groups do not list")


@contextlib.contextmanager
def swap_in_optimizer_params_and_state(
    optimizer: Optimizer, swapin_parameters: Mapping[str, Tensor], swapin_optim_state: StateDict
) -> Iterator[None]:
    """Within the block, `optimizer` works on these parameters, taken in order, and on this `state_dict()`.

    The state's tensors are updated in place. Its dictionaries are left alone.
    """
    params = list(swapin_parameters.values())
    _require_fit(optimizer, len(params), swapin_optim_state)
    own_state, own_groups = optimizer.state, [(group, dict(group)) for group in optimizer.param_groups]
    remaining, saved_state = iter(params), swapin_optim_state["state"]
    try:
        optimizer.state = defaultdict(dict)
        for group, saved in zip(optimizer.param_groups, swapin_optim_state["param_groups"], strict=True):
            group.update(saved, params=[next(remaining) for _ in saved["params"]])
            for key, param in zip(saved["params"], group["params"], strict=True):
                optimizer.state[param] = dict(saved_state.get(key, {}))
        yield
    finally:
        optimizer.state = own_state
        for group, contents in own_groups:
            group.clear()
            group.update(contents)

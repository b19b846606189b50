"""An optimizer's state is divided as its parameter is."""

from __future__ import annotations

from clorch._core.tensor import Tensor


def is_dtensor(tensor: Tensor) -> bool:
    return hasattr(tensor, "_shard_alike")


def sharded_like(param: Tensor, state: Tensor) -> Tensor:
    """For whole state of a sharded parameter's shape, the part that goes with the parameter's. Otherwise `state`."""
    if is_dtensor(param) and not is_dtensor(state) and state.shape == param.shape:
        return param._shard_alike(state)  # type: ignore[no-any-return]
    return state

"""An optimizer's state is divided as its parameter is."""

from __future__ import annotations

from clorch._core.tensor.base import Tensor


def is_dtensor(tensor: Tensor) -> bool:
    return tensor._placing is not None


def sharded_like(param: Tensor, state: Tensor) -> Tensor:
    """For whole state of a sharded parameter's shape, the part that goes with the parameter's. Otherwise `state`."""
    if is_dtensor(param) and not is_dtensor(state) and state.shape == param.shape:
        return param._shard_alike(state)
    if _is_to_be_spread(param, state):
        state = state.detach().clone()
        spread_like(param, state)
    return state


def _is_to_be_spread(param: Tensor, state: Tensor) -> bool:
    if param._storage.sharding is None or state._storage.sharding is not None:
        return False
    return state.shape == param.shape and state.device is param.device


def spread_like(param: Tensor, state: Tensor) -> None:
    """`sharded_like` in place, for a parameter that is divided over local devices."""
    if _is_to_be_spread(param, state) and state._layout is state._storage.layout:
        state._storage.keep_spread(param._storage.sharding)

"""ZeRO's first stage: every rank has all parameters and gradients, but optimizer state for only some."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.formats import strided
from clorch._runtime.ir.devices import CPU, device
from clorch.distributed._groups import ProcessGroup, get_rank, resolved
from clorch.distributed._objects import recv_object_list, send_object_list
from clorch.distributed.algorithms.join import Join, Joinable, JoinHook
from clorch.distributed.optim._sharing import share
from clorch.distributed.tensor import DTensor
from clorch.optim.optimizer import Optimizer, ParamsT, StateDict

__all__ = ["ZeroRedundancyOptimizer"]

_Group = dict[str, Any]


def _options(group: _Group) -> _Group:
    return {name: value for name, value in group.items() if name not in ("params", "param_names")}


def _copy_options(sources: Iterable[_Group], targets: Iterable[_Group]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.update(_options(source))


def _members(groups: Iterable[_Group]) -> list[Any]:
    return [member for group in groups for member in group["params"]]


class ZeroRedundancyOptimizer(Optimizer, Joinable):
    """Gives each parameter to one rank, which updates it with `optimizer_class(..., **defaults)` and sends it on.

    The gradients must be averaged already, as `DistributedDataParallel` leaves them. `optim` is this rank's optimizer.
    `parameters_as_bucket_view` is a speed hint with no effect: parameters always travel in buckets.
    """

    def __init__(
        self,
        params: ParamsT,
        optimizer_class: Callable[..., Optimizer],
        process_group: Any = None,
        parameters_as_bucket_view: bool = False,
        overlap_with_ddp: bool = False,
        **defaults: Any,
    ) -> None:
        if overlap_with_ddp:
            raise NotImplementedError(
                "clorch does not update parameters during the backward pass. Leave out overlap_with_ddp and its "
                "communication hook, and call step()"
            )
        self.process_group, self.parameters_as_bucket_view = resolved(process_group), parameters_as_bucket_view
        self.rank, self.world_size, self.global_rank = self.process_group.rank(), self.process_group.size(), get_rank()
        self._owned: list[list[Tensor]] = [[] for _ in range(self.world_size)]
        # The state of all ranks at the last consolidation, if that was to this one.
        self._consolidated: defaultdict[Any, Any] | None = None
        self._is_following = self.initialized = False
        super().__init__(params, defaults)
        self.optim = optimizer_class([*map(self._divide, self.param_groups)], **defaults)
        self.defaults = defaults | self.optim.defaults
        _copy_options(self.optim.param_groups, self.param_groups)
        self.initialized = True

    def add_param_group(self, param_group: _Group) -> None:
        """Add a group, on all ranks. The parameters of earlier groups keep their ranks."""
        if isinstance(param_group, dict) and "params" not in param_group:
            raise ValueError(f"A parameter group needs the key 'params', but has only {list(param_group)}")
        super().add_param_group(param_group)
        if self.initialized:
            self.optim.add_param_group(self._divide(param_group))
            _copy_options(self.optim.param_groups[-1:], [param_group])

    def _check_new_params(self, params: list[Any], names: list[str]) -> None:
        super()._check_new_params(params, names)
        if any(isinstance(param, DTensor) for param in params):
            raise ValueError("The state of a DTensor is divided as it is already. Give it to a plain optimizer")
        if any(param.layout is not strided for param in params):
            raise ValueError("ZeroRedundancyOptimizer takes dense parameters, but got a sparse one")

    def _divide(self, group: _Group) -> _Group:
        """This rank's share of a new group. From the largest down, each parameter goes to the rank with the least."""
        loads = [sum(param.numel() for param in params) for params in self._owned]
        before = len(self._owned[self.rank])
        for param in sorted(dict.fromkeys(group["params"]), key=lambda param: -param.numel()):
            owner = loads.index(min(loads))
            loads[owner] += param.numel()
            self._owned[owner].append(param)
        return _options(group) | {"params": self._owned[self.rank][before:]}

    def step(self, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        """Update this rank's parameters, and exchange them with the other ranks, which must all call this."""
        if not self._is_following:
            Join.notify_join_context(self)
        _copy_options(self.param_groups, self.optim.param_groups)
        loss = self.optim.step(**kwargs) if closure is None else self.optim.step(closure=closure, **kwargs)
        _copy_options(self.optim.param_groups, self.param_groups)
        share(self.process_group, self._owned)
        return loss

    def consolidate_state_dict(self, to: int = 0) -> None:
        """Copy the state of all ranks to the CPU of the group's rank `to`. All must call this."""
        group = self.process_group
        if to not in range(self.world_size):
            raise ValueError(f"`to` must be a rank of the group, from 0 to {self.world_size - 1}, but is {to}")
        group._meet(f"consolidate_state_dict to {to}")
        self._consolidated = None
        own = self._own_state()
        if self.rank != to:
            send_object_list([own], group=group, group_dst=to)
            return
        merged: dict[Any, Any] = {}
        for rank in range(self.world_size):
            if rank != to:
                received: list[Any] = [None]
                recv_object_list(received, group=group, group_src=rank)
                merged |= received[0]
        merged |= copy.deepcopy(own)
        params = dict(enumerate(_members(self.param_groups)))
        in_order = {param: merged.pop(position) for position, param in params.items() if position in merged}
        self._consolidated = defaultdict(dict, in_order | merged)

    def _own_state(self) -> dict[Any, Any]:
        """On the CPU, and by the positions that the parameters have among those of all ranks."""
        _copy_options(self.param_groups, self.optim.param_groups)
        saved = self.optim.state_dict()
        positions = {param: position for position, param in enumerate(_members(self.param_groups))}
        owned = dict(zip(_members(saved["param_groups"]), _members(self.optim.param_groups), strict=True))
        state = {positions[owned[key]] if key in owned else key: value for key, value in saved["state"].items()}
        on_the_cpu: dict[Any, Any] = trees.mapped_where(Tensor, lambda each: each.detach().to(CPU), state)
        return on_the_cpu

    def state_dict(self) -> StateDict:
        """The state at the last `consolidate_state_dict` to this rank, in the form that a plain optimizer saves."""
        if self._consolidated is None:
            raise RuntimeError(
                f"This rank has only its own part of the state. Call consolidate_state_dict(to={self.rank}) on all "
                "ranks first"
            )
        present, self.state = self.state, self._consolidated
        try:
            return super().state_dict()
        finally:
            self.state = present

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Take this rank's part of the whole state, which any number of ranks or a plain optimizer may have saved."""
        with (
            self.register_load_state_dict_pre_hook(ZeroRedundancyOptimizer._without_other_ranks),
            self.register_load_state_dict_post_hook(ZeroRedundancyOptimizer._hand_state_over, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _without_other_ranks(self, state_dict: StateDict) -> StateDict:
        own = set(self._owned[self.rank])
        pairs = zip(_members(state_dict["param_groups"]), _members(self.param_groups), strict=False)
        others = {key for key, param in pairs if param not in own}
        return state_dict | {"state": {key: value for key, value in state_dict["state"].items() if key not in others}}

    def _hand_state_over(self) -> None:
        positions = {param: position for position, param in enumerate(_members(self.optim.param_groups))}
        groups = [
            _options(group) | {"params": [positions[param] for param in own["params"]]}
            for group, own in zip(self.param_groups, self.optim.param_groups, strict=True)
        ]
        state = {positions.get(key, key): value for key, value in self.state.items()}
        self.state.clear()
        self.optim.load_state_dict({"state": state, "param_groups": groups})
        _copy_options(self.optim.param_groups, self.param_groups)

    def join_hook(self, **kwargs: Any) -> JoinHook:
        """A rank that has run out of inputs goes on updating its parameters, with the gradients that it holds."""
        return _ZeROJoinHook(self)

    @property
    def join_device(self) -> device:
        first: Tensor = _members(self.param_groups)[0]
        return first.device

    @property
    def join_process_group(self) -> ProcessGroup:
        return self.process_group


class _ZeROJoinHook(JoinHook):
    def __init__(self, zero: ZeroRedundancyOptimizer) -> None:
        self.zero = zero

    def main_hook(self) -> None:
        self.zero._is_following = True
        try:
            self.zero.step()
        finally:
            self.zero._is_following = False

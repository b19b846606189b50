"""One replica of a model in each process, kept identical by averaging gradients."""

from __future__ import annotations

import contextlib
import functools
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from clorch._core.support.missing import missing_names
from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir.devices import DeviceLike, device, resolve
from clorch._runtime.record import capture
from clorch.autograd.grad_mode import is_grad_enabled
from clorch.distributed._bucket import GradBucket
from clorch.distributed._groups import ProcessGroup, resolved
from clorch.distributed._movements import broadcast_together
from clorch.distributed.algorithms.join import Join, Joinable, JoinHook
from clorch.futures import Future
from clorch.nn.modules.module import Module
from clorch.nn.modules.sparse import Embedding, EmbeddingBag
from clorch.nn.parallel._gradients import Averager
from clorch.nn.parameter import is_lazy

__all__ = ["DistributedDataParallel"]


class _Plan(NamedTuple):
    """The collectives of one step."""

    syncs_buffers: bool
    averages: bool


class DistributedDataParallel(Module, Joinable):
    """Starts every rank from the state of rank 0, and averages the gradients during each backward pass.

    The arguments about copies are speed hints, and have no effect.
    """

    _bucket_megabytes: Sequence[float] = (25,)

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike | None = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        delay_all_reduce_named_params: Any = None,
        param_to_hook_all_reduce: Any = None,
        mixed_precision: Any = None,
        device_mesh: Any = None,
        skip_all_reduce_unused_params: bool = False,
        bucket_cap_mb_list: Sequence[float] | None = None,
        batched_grad_copy: bool = False,
        forward_sync_buffers: bool | None = None,
    ) -> None:
        super().__init__()
        if mixed_precision is not None or device_mesh is not None:
            raise NotImplementedError("clorch has no `mixed_precision` or `device_mesh`. Use autocast and a group")
        self.module, self.process_group, self.dim = module, resolved(process_group), dim
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        parameters = self._kept(module.named_parameters())
        if any(map(is_lazy, parameters.values())):
            raise RuntimeError("The module has lazy parameters with no shape yet. Call it once before wrapping it")
        if not any(parameter.requires_grad for parameter in parameters.values()):
            raise RuntimeError("No parameter requires a gradient, so DistributedDataParallel has nothing to average")
        self.device = next(iter(parameters.values())).device
        if device_ids and (len(device_ids) > 1 or self.device.type == "cpu"):
            raise ValueError(f"device_ids names the one GPU of a module, but got {device_ids} for one on {self.device}")
        self.device_ids = [resolve(device_ids[0]).index] if device_ids else None
        self.output_device = (
            resolve(device_ids[0] if output_device is None else output_device).index if device_ids else None
        )
        broadcasts = broadcast_buffers is not False
        self.forward_sync_buffers = broadcasts if forward_sync_buffers is None else forward_sync_buffers
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        self._starts_with_same_buffers = broadcasts or forward_sync_buffers is not None
        # The rank whose state the others take. Under `join` it is the last that still has inputs.
        self._source = 0
        self._divides_by_all_ranks = True
        if bucket_cap_mb_list or bucket_cap_mb is not None:
            self._bucket_megabytes = bucket_cap_mb_list or (bucket_cap_mb or 0,)
        if init_sync:
            self._require_same_shapes(parameters.values())
            self._sync_state()
        self._watch_gradients()

    @property
    def broadcast_buffers(self) -> bool:
        """Another name for `forward_sync_buffers`."""
        return self.forward_sync_buffers

    @broadcast_buffers.setter
    def broadcast_buffers(self, value: bool) -> None:
        self.forward_sync_buffers = value

    def _kept(self, named: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in named if name not in self.parameters_to_ignore}

    def _watch_gradients(self) -> None:
        trained = self._kept(pair for pair in self.module.named_parameters() if pair[1].requires_grad)
        tables = (each for each in self.module.modules() if isinstance(each, Embedding | EmbeddingBag))
        sparse, capacities = (
            {each.weight for each in tables if each.sparse},
            [each * 2**20 for each in self._bucket_megabytes],
        )
        self._averager = Averager(trained, self.process_group, sparse, capacities, not self.find_unused_parameters)

    def _require_same_shapes(self, parameters: Iterable[Tensor]) -> None:
        outline = [(each.shape, each.dtype, each.requires_grad) for each in parameters]
        summary = [len(outline), zlib.crc32(repr(outline).encode())]
        summaries = self.process_group._meet("DistributedDataParallel", detail=summary).details
        if any(other != summary for other in summaries):
            raise RuntimeError(
                "Replicas need the same model on all ranks, but their parameters differ in number, shape, dtype or "
                f"requires_grad. Rank by rank, there are {[count for count, _ in summaries]} of them"
            )

    def _broadcast(self, kind: str, tensors: Iterable[Tensor]) -> None:
        by_device: dict[Any, list[Tensor]] = {}
        for tensor in tensors if self.process_group.size() > 1 else ():
            by_device.setdefault(tensor.device, []).append(tensor)
        for together in by_device.values():
            purpose = f"the broadcast of {sum(each.nbytes for each in together)} bytes of {kind}"
            broadcast_together(self.process_group, purpose, together, self._source)

    def _sync_state(self) -> None:
        self._broadcast("parameters", self._kept(self.module.named_parameters()).values())
        if self._starts_with_same_buffers:
            self._broadcast("buffers", self._kept(self.module.named_buffers()).values())

    def _sync_buffers(self) -> None:
        if self.forward_sync_buffers:
            self._broadcast("buffers", self._kept(self.module.named_buffers()).values())

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        self._begin_step(is_grad_enabled())
        if self.device_ids:
            inputs, kwargs = trees.mapped_where(Tensor, lambda each: each.to(self.device), (inputs, kwargs))
        return self.module(*inputs, **kwargs)

    def _begin_step(self, trains: bool) -> None:
        if trains:
            capture.refuse("trains a DistributedDataParallel")
        if trains and self._averager.unused and not (self.find_unused_parameters or self.static_graph):
            raise RuntimeError(
                "These parameters got no gradient in the last backward pass: "
                f"{', '.join(self._averager.unused)}. If that is intended, pass find_unused_parameters=True"
            )
        plan = _Plan(self.require_forward_param_sync, trains and self.require_backward_grad_sync)
        self._source, divisor = 0, self.process_group.size()
        if self._join is not None:
            Join.notify_join_context(self)
            plans = self._running_ranks(plan)
            divisor = divisor if self._divides_by_all_ranks else len(plans)
        if trains:
            self._averager.begin_step(plan.averages, divisor)
        if plan.syncs_buffers:
            self._sync_buffers()
        self.require_forward_param_sync = plan.averages

    def _running_ranks(self, own: _Plan | None) -> list[_Plan]:
        """The plans of the ranks that have one. The last of those ranks becomes the source."""
        plans = self.process_group._meet("a step under DistributedDataParallel.join", detail=own).details
        self._source = max(rank for rank, plan in enumerate(plans) if plan is not None)
        return [_Plan(*plan) for plan in plans if plan is not None]

    def join(
        self, divide_by_initial_world_size: bool = True, enable: bool = True, throw_on_early_termination: bool = False
    ) -> Join:
        """A context in which ranks may take different numbers of steps. All end with the state of the last to finish.

        A finished rank adds zeros to the gradients, and counts in the mean if `divide_by_initial_world_size`.
        """
        return Join(
            [self], enable, throw_on_early_termination, divide_by_initial_world_size=divide_by_initial_world_size
        )

    def join_hook(self, **kwargs: Any) -> JoinHook:
        self._divides_by_all_ranks = kwargs.get("divide_by_initial_world_size", True)
        return _Follower(self)

    @property
    def join_device(self) -> device:
        return self.device

    @property
    def join_process_group(self) -> ProcessGroup:
        return self.process_group

    def register_comm_hook(self, state: object, hook: Callable[[Any, GradBucket], Future[Tensor]]) -> None:
        """`hook(state, bucket)` replaces the averaging. It returns a future for the bucket's new gradients."""
        if not callable(hook):
            raise TypeError(f"A communication hook is a function of a state and a bucket, not {hook!r}")
        if self._averager.hook is not None:
            raise RuntimeError("This DistributedDataParallel has a communication hook already")
        self._averager.hook = functools.partial(hook, state)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients of forward passes made in the block stay local, until the next one made outside it."""
        previous, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = previous

    @property
    def reducer(self) -> _Reducer:
        return _Reducer(self)

    def _get_ddp_logging_data(self) -> dict[str, Any]:
        group, kind = self.process_group, type(self.module).__name__
        return {"module_name": kind, "rank": group.rank(), "world_size": group.size()}

    def __getstate__(self) -> dict[str, Any]:
        if self.process_group is not resolved(None):
            raise RuntimeError("A DistributedDataParallel can be pickled only if it uses the default process group")
        left_out = ("process_group", "_averager", "_join")
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.process_group = resolved(None)
        self._watch_gradients()


class _Reducer(NamedTuple):
    """With this, Lightning has each of a forward pass's several backward passes averaged."""

    model: DistributedDataParallel

    def _rebuild_buckets(self) -> bool:
        return False

    def prepare_for_backward(self, outputs: Any) -> None:
        self.model._averager.begin_step(True, self.model._averager.divisor)


class _Follower(JoinHook):
    def __init__(self, model: DistributedDataParallel) -> None:
        self.model = model

    def main_hook(self) -> None:
        plan = self.model._running_ranks(None)[-1]
        if plan.syncs_buffers:
            self.model._sync_buffers()
        if plan.averages:
            self.model._averager.stand_in()
        self.model.require_forward_param_sync = plan.averages

    def post_hook(self, is_last_joiner: bool) -> None:
        model = self.model
        model._running_ranks(_Plan(syncs_buffers=True, averages=False) if is_last_joiner else None)
        model._sync_state()


__getattr__ = missing_names(__name__)

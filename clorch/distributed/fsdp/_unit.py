"""The parameters of one call of `fully_shard`, which are gathered and reduced together."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from clorch._core.support.trees import trees
from clorch._core.tape import engine
from clorch._core.tape.graph import Grads, attach, edge_of
from clorch._core.tape.saved import Packed, packing
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.memory.value import Value
from clorch._runtime.record import capture, segment
from clorch._runtime.record.threads import this_thread
from clorch.autograd.grad_mode import no_grad
from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.fsdp import _order, _tape
from clorch.distributed.fsdp._placings import gathered_placing
from clorch.distributed.fsdp._policies import MixedPrecisionPolicy
from clorch.nn.modules.module import Module

# A module, and the name of a parameter in it.
Place = tuple[Module, str]


class Exchange(Protocol):
    """How parameters are divided: between ranks, or between local devices."""

    mesh: DeviceMesh
    device: devices.device
    # Whether a gathering runs beside the work that follows it.
    prefetches: bool

    def sharded(self, parameter: Tensor) -> Tensor:
        """The parameter that takes the place of a whole one. One that is sharded already is returned."""

    def gathered(self, shards: Sequence[Tensor], dtype: dtypes.dtype | None) -> list[Tensor]: ...

    def reduced(self, shards: Sequence[Tensor], grads: Grads, dtype: dtypes.dtype | None) -> Callable[[], Grads]:
        """Start on the gradients of the shards, from those of the gathered parameters. The result waits for them."""

    def as_input(self, tensor: Tensor) -> Tensor:
        """An argument of the outermost sharded module, where the module needs it."""


class Unit:
    def __init__(
        self,
        modules: Sequence[Module],
        places: Sequence[list[Place]],
        exchange: Exchange,
        precision: MixedPrecisionPolicy,
        reshards_after_forward: bool | None,
    ) -> None:
        self.modules, self.places, self.exchange, self.precision = modules, places, exchange, precision
        self.reshards_after_forward, self.reshards_after_backward = reshards_after_forward, True
        self.is_root = self.syncs_gradients = True
        self.shards: list[Any] = [module._parameters[name] for (module, name), *_ in places]
        # While the parameters are gathered: those, and the state in which they were.
        self.wholes: list[Tensor] = []
        self.circumstances: Any = None
        # The same for a gathering that was launched ahead.
        self.prefetched: tuple[list[Tensor], Any] | None = None
        # The gathered parameters that have hooks, by index. They outlast their elements.
        self.hooked: dict[int, Any] = {}
        self.neighbours = _order.Neighbours()
        self.regathered: weakref.WeakKeyDictionary[Value, Packed] = weakref.WeakKeyDictionary()
        self.unreduced: list[Tensor | None] = [None] * len(places)
        self.uncalled: set[Module] = set()
        self.running_calls = 0
        self.backward_pass: Callable[[], engine.Pass | None] = lambda: None
        self.adopt()

    def adopt(self, keeps_identity: bool = False) -> None:
        """Take over whatever has replaced a parameter, as `to_empty` and loading do. Tied ones stay tied."""
        shards = []
        for old, places in zip(self.shards, self.places, strict=True):
            found = next((new for module, name in places if (new := module._parameters.get(name)) is not old), old)
            if found is None:
                raise RuntimeError(f"The parameter '{places[0][1]}' was removed after fully_shard. Do that before it")
            if keeps_identity and found is not old:
                old.data, old._grad, found = found.data, found._grad, old
            shards.append(self.exchange.sharded(found))
        self.shards = shards
        self._install(shards)

    def _install(self, parameters: Sequence[Any]) -> None:
        for parameter, places in zip(parameters, self.places, strict=True):
            for module, name in places:
                module._parameters[name] = parameter

    def unshard(self) -> _tape.ShardsBackward | None:
        """Put whole parameters in the modules. Returns the node to which their gradients go."""
        if not self.shards:
            return None
        if self.wholes and self.circumstances != self._circumstances():
            self.reshard()
        if not self.wholes:
            self._gather()
        end = _tape.ShardsBackward(self)
        for index, whole in enumerate(self.wholes):
            whole._node, whole._requires_grad = None, False
            if end.delivery.edges[index] is not None:
                attach(whole, end, index)
        return end

    def _circumstances(self) -> Any:
        return this_thread().inference, [shard._counter and shard._counter[0] for shard in self.shards]

    def prefetch(self) -> None:
        """Launch the gathering, unless that has been done."""
        if self.shards and not self.wholes and (self.prefetched is None or self.prefetched[1] != self._circumstances()):
            self.prefetched = self._launched(), self._circumstances()

    def _prefetch_upcoming(self, is_backward: bool) -> None:
        for unit in self.neighbours.upcoming(is_backward) if self.exchange.prefetches else ():
            unit.prefetch()
            _order.calls.prefetched.append(unit)

    def _gather(self) -> None:
        self.prefetch()
        assert self.prefetched is not None
        (gathered, self.circumstances), self.prefetched = self.prefetched, None
        if self.exchange.prefetches:
            segment.flush()  # The work that the gathering runs beside.
            for each in gathered:
                each._storage.value.computed()
        self.wholes = [_tape.whole_parameter(self, index, data) for index, data in enumerate(gathered)]
        self._install(self.wholes)

    def _launched(self) -> list[Tensor]:
        capture.refuse("calls a module that fully_shard was applied to")
        self.adopt()
        if empty := [places[0][1] for shard, places in zip(self.shards, self.places, strict=True) if shard.is_meta]:
            raise RuntimeError(
                f"The parameters {empty} are on the meta device. Call to_empty() and initialize them, or load a state"
            )
        with no_grad():
            return self.exchange.gathered(self.shards, self.precision.param_dtype)

    def reshard(self) -> None:
        self.prefetched = None
        if self.wholes:
            self.wholes = []
            self._install(self.shards)
            for whole in self.hooked.values():
                whole._take_elements(detached(whole).new_empty(0))

    def call(self, module: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run `function` with whole parameters."""
        if self.running_calls:
            return function(*args, **kwargs)
        if engine.passes.current is not None:  # A checkpoint's second run.
            return self._call(module, function, args, kwargs)
        with _order.calling(self):
            return self._call(module, function, args, kwargs)

    def _call(self, module: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        args, kwargs = trees.mapped_where(Tensor, self._as_input, (args, kwargs))
        end = self.unshard()
        if engine.passes.current is None:
            self._prefetch_upcoming(is_backward=False)
        self.uncalled = (self.uncalled or set(self.modules)) - {module}
        self.running_calls += 1
        try:
            with packing(
                _tape.packer(self.regathered, this_thread().pack) if this_thread().grad else this_thread().pack
            ):
                result = function(*args, **kwargs)
        finally:
            self.running_calls -= 1
            self._end_forward()
        if self.precision.output_dtype is not None:
            result = trees.mapped_where(Tensor, lambda each: as_floats(each, self.precision.output_dtype), result)
        if end is not None and this_thread().grad:
            _follow_outputs(result, end)
        return result

    def _as_input(self, tensor: Tensor) -> Tensor:
        tensor = self.exchange.as_input(tensor) if self.is_root else tensor
        return as_floats(tensor, self.precision.param_dtype) if self.precision.cast_forward_inputs else tensor

    def _end_forward(self) -> None:
        reshards = not self.is_root if self.reshards_after_forward is None else self.reshards_after_forward
        if engine.passes.current is not None:  # A checkpoint's second run, whose backward pass comes next.
            engine.passes.afterwards[self._after_backward] = None
        elif reshards and not self.uncalled:
            self.reshard()

    def gather_for_backward(self) -> None:
        if not self.wholes:
            self.unshard()
        if engine.passes.current is not None:
            engine.passes.afterwards[self._after_backward] = None

    def begin_backward(self) -> None:
        if this_thread().grad:
            raise NotImplementedError("A sharded module has no higher derivatives. Drop create_graph=True")
        self.backward_pass = weakref.ref(engine.passes.current)
        self.unshard()
        self.gather_for_backward()
        self._prefetch_upcoming(is_backward=True)
        engine.passes.afterwards[_order.drop_prefetched] = None

    def end_backward(self, grads: Grads) -> Callable[[], Grads] | None:
        for index, grad in enumerate(grads):
            if grad is not None:
                grad = _tape.plain_gradient(grad, gathered_placing(self.exchange.mesh, self.shards[index]))
                grad, earlier = as_floats(grad, self.precision.reduce_dtype), self.unreduced[index]
                total = grad if earlier is None else earlier + grad
                self.unreduced[index] = self.hooked[index]._through_hooks(total) if index in self.hooked else total
        # A reentrant checkpoint inside the module has a pass of its own, and the module's is still to end.
        if self.backward_pass() not in (None, engine.passes.current):
            return None
        self._after_backward()
        if not self.syncs_gradients:
            return None
        totals, self.unreduced = self.unreduced, [None] * len(grads)
        return self.exchange.reduced(self.shards, totals, self.precision.reduce_dtype or self.precision.param_dtype)

    def _after_backward(self) -> None:
        self.backward_pass = lambda: None
        self.uncalled = set()
        if self.reshards_after_backward:
            self.reshard()

    def forget_step(self) -> None:
        self.reshard()
        self.unreduced, self.uncalled, self.backward_pass = [None] * len(self.shards), set(), lambda: None


def as_floats(tensor: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    """Convert a floating point tensor, if a dtype is given."""
    return tensor.to(dtype) if dtype is not None and tensor.is_floating_point() else tensor


def tensors_in(tree: Any) -> Iterator[Tensor]:
    for leaf in trees.leaves(tree):
        if isinstance(leaf, Tensor):
            yield leaf
        elif dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            yield from tensors_in([getattr(leaf, field.name) for field in dataclasses.fields(leaf)])


def _follow_outputs(result: Any, end: _tape.ShardsBackward) -> None:
    for output in dict.fromkeys(tensors_in(result)):
        # A write in place to a view takes its history through the base.
        for tensor in (output,) if output._base is None else (output, output._base):
            edge = edge_of(tensor)
            if edge is not None and edge[0].sequence_number > end.sequence_number:
                attach(tensor, _tape.UnshardBackward(edge, end))

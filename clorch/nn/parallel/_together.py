"""DataParallel's replicas as one call under `vmap`, whose batch dimension is divided over the devices."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from clorch._core.dispatch.apply import KernelNode
from clorch._core.support.trees import trees
from clorch._core.tape import graph
from clorch._core.tape.node import next_sequence_number
from clorch._core.tape.saved import Packed
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.checks import wrap_dim
from clorch._core.tensor.making import value_of
from clorch._core.transforms import batches
from clorch._core.transforms.spreading import divided
from clorch._runtime.execute import spreading
from clorch._runtime.ir import devices
from clorch._runtime.memory.storage import Storage
from clorch._runtime.record import capture
from clorch._runtime.record.batching import Level
from clorch._runtime.record.threads import this_thread, transformed_by
from clorch.autograd._function_node import BackwardCFunction
from clorch.nn.modules import _calling
from clorch.nn.modules.module import Module
from clorch.nn.parallel import _side_effects

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Unsuitable(Exception):
    """The module does something that only separate replicas can."""


def suits(module: Module, arguments: Any, places: Sequence[devices.device], dim: int) -> bool:
    """Whether the replicas would get equal shares, and nothing could tell one call from several."""
    if capture.current() is not None or this_thread().levels or this_thread().pack is not None:
        return False
    if any(getattr(_calling, f"_global{name}") for name in _HOOKS):
        return False
    if any(getattr(each, name) for each in module.modules() for name in _HOOKS):
        return False
    tensors = [leaf for leaf in trees.leaves(arguments) if isinstance(leaf, Tensor)]
    is_even = all(
        -each.ndim <= dim < each.ndim and each.numel() and not each.size(dim) % len(places) for each in tensors
    )
    if not tensors or not is_even or len(set(map(devices.jax_device, places))) < len(places):
        return False
    return _side_effects.has_none(module, _shared([*arguments[0], *arguments[1].values()]))


def _shared(arguments: Iterable[Any]) -> Iterator[Any]:
    """What the call gets as it is. Only containers of tensors are built anew."""
    for argument in arguments:
        if isinstance(argument, tuple | list | dict) and any(isinstance(x, Tensor) for x in trees.leaves(argument)):
            yield from _shared(argument.values() if isinstance(argument, dict) else argument)
        else:
            yield argument


class Together:
    """One call. It is made on a replica with buffers of its own, so a failure changes nothing."""

    def __init__(self, places: Sequence[devices.device], dim: int) -> None:
        mesh = spreading.mesh_of([*map(devices.jax_device, places)], len(places))
        self.whole, self.split = spreading.whole_on(mesh), spreading.split_on(mesh, 0)
        self.home, self.dim = places[0], dim
        self.level = Level(len(places), "different", spreading.OneOnEachDevice(self.split))

    def run(self, module: Module, replica: Module, args: Any, kwargs: Any) -> Any:
        """What `gather` would make of the replicas' results."""
        buffers = [(old, new, value_of(new)) for old, new in zip(module.buffers(), replica.buffers(), strict=True)]
        own = {copy._storage for _, copy, _ in buffers}
        try:
            result = self._call(replica, *trees.mapped_where(Tensor, self._share, (args, kwargs)))
        except Exception as error:  # If the fault is the module's own, its replicas will raise it again.
            self._restore_outside(own)
            raise Unsuitable from error
        if self._restore_outside(own):
            raise Unsuitable
        for original, copy, before in buffers:
            if value_of(copy) is not before:
                first = self._joined(copy.detach())[0]
                original._storage.write(original._layout, original._offset, value_of(first))
        return result

    def _share(self, tensor: Tensor) -> Tensor:
        dim = wrap_dim(self.dim, tensor.ndim)
        shares = tensor.to(self.home).unflatten(dim, (self.level.size, -1)).movedim(dim, 0)
        return batches.enter(divided(shares, self.split), self.level)

    def _call(self, replica: Module, args: Any, kwargs: Any) -> Any:
        first_node = next_sequence_number()
        try:
            with transformed_by(self.level):
                result = replica(*args, **kwargs)
        finally:
            self.level.running = False
        outputs = [leaf for leaf in trees.leaves(result) if leaf is not None]
        if not all(isinstance(output, Tensor) for output in outputs) or _calls_back(outputs, first_node):
            raise Unsuitable
        return trees.mapped_where(Tensor, self._gathered, result)

    def _restore_outside(self, own: Collection[Storage]) -> bool:
        """Undo the writes to tensors that outlive the call, and say whether there were any."""
        outside = [(storage, state) for storage, state in self.level.overwritten.items() if storage not in own]
        for storage, state in outside:
            storage.restore(state)
        return bool(outside)

    def _joined(self, tensor: Tensor) -> Tensor:
        return divided(batches.leave(tensor, self.level), self.whole, self.split)

    def _gathered(self, output: Tensor) -> Tensor:
        if not output.ndim:
            return self._joined(output)
        dim = wrap_dim(self.dim, output.ndim)
        gathered: Tensor = self._joined(output).movedim(0, dim).flatten(dim, dim + 1).contiguous()
        return gathered


def _calls_back(outputs: Sequence[Tensor], first_node: int) -> bool:
    """Whether the backward pass would run the script's own code: a Function, a hook or a checkpoint."""
    stack, seen = [edge[0] for edge in map(graph.edge_of, outputs) if edge], set()
    while stack:
        node = stack.pop()
        if node in seen or node.sequence_number < first_node:
            continue
        seen.add(node)
        if isinstance(node, BackwardCFunction) or node.tensor_hooks or node.pre_hooks or node.post_hooks:
            return True
        if isinstance(node, KernelNode) and any(isinstance(item, Packed) for item in node.held or ()):
            return True
        stack += [edge[0] for edge in node.edges if edge]
    return False

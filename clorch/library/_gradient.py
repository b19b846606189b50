"""The `Autograd` kernel that `register_autograd` makes of a backward function."""

from __future__ import annotations

import dataclasses
from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._dispatching.calls import Call, below_autograd, tensors_in
from clorch._dispatching.operators import Kernel, OpOverload
from clorch._runtime.record.threads import this_thread
from clorch.autograd import Function
from clorch.utils._pytree import TreeSpec, tree_flatten


@dataclasses.dataclass
class _Nesting:
    """A Function takes and gives flat tuples, so the nesting of arguments and results travels beside them."""

    inputs: TreeSpec
    outputs: TreeSpec = dataclasses.field(init=False)


class Gradient:
    """Autograd does not look inside the operator. With no `backward`, a backward pass through it raises."""

    def __init__(self, op: OpOverload, backward: Kernel | None = None, setup_context: Kernel | None = None) -> None:
        self.op, self.backward, self.setup_context = op, backward, setup_context
        name = f"GeneratedBackwardFor_{op.namespace}_{op._opname}_{op._overloadname}"
        self.function: Any = type(name, (Function,), {"forward": self._forward, "backward": self._pull_back})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = Call(self.op, args, kwargs)
        if not ((this_thread().grad and any(each.requires_grad for each in call.tensors())) or this_thread().levels):
            with below_autograd():
                return self.op.run(call)
        named = call.named()
        leaves, inputs = tree_flatten(
            tuple(named[each.name] for each in self.op._schema.arguments if not each.kwarg_only)
        )
        if any(each.requires_grad for each in tensors_in(kwargs)):
            raise NotImplementedError(f"{self.op} cannot be differentiated by a tensor that is passed by keyword only")
        nesting = _Nesting(inputs)
        results = self.function.apply(call, nesting, *leaves)
        return nesting.outputs.unflatten(results)

    def _forward(self, ctx: Any, call: Call, nesting: _Nesting, *leaves: Any) -> tuple[Any, ...]:
        ctx.needs_input_grad = nesting.inputs.unflatten(ctx.needs_input_grad[2:])
        with below_autograd():
            result = self.op.run(call)
        if self.setup_context is not None:
            named = call.named()
            keywords = {each.name: named[each.name] for each in self.op._schema.arguments if each.kwarg_only}
            more = {"keyword_only_inputs": keywords} if keywords else {}
            self.setup_context(ctx=ctx, inputs=nesting.inputs.unflatten(leaves), output=result, **more)
        results, nesting.outputs = tree_flatten(result)
        ctx._nesting = nesting
        return tuple(results)

    def _pull_back(self, ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
        name, inputs = self.op.name(), ctx._nesting.inputs
        if self.backward is None:
            raise RuntimeError(f"{name} has no gradient. Give it one with register_autograd")
        incoming = ctx._nesting.outputs.unflatten(grads)
        returned = self.backward(ctx, *(incoming if isinstance(incoming, tuple) else [incoming]))
        returned = returned if isinstance(returned, tuple) else (returned,)
        required = sum(not (each.has_default_value() or each.kwarg_only) for each in self.op._schema.arguments)
        if not required <= len(returned) <= inputs.num_children:
            raise RuntimeError(f"{name} has {inputs.num_children} inputs, but got {len(returned)} gradients")
        padded = (*returned, *[None] * (inputs.num_children - len(returned)))
        return None, None, *trees.spread(padded, inputs.unflatten(range(inputs.num_leaves)))

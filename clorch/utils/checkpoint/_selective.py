"""Selective checkpointing: a policy picks the operators whose results are kept, and recomputation skips those."""

from __future__ import annotations

import collections
import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any, Self

from clorch import ops
from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._dispatching.operators import OpOverload, OpOverloadPacket
from clorch.utils._python_dispatch import TorchDispatchMode
from clorch.utils.checkpoint._region import CheckpointError


class CheckpointPolicy(enum.Enum):
    """As in eager PyTorch, the two that offload keep nothing."""

    MUST_SAVE = 0
    PREFER_SAVE = 1
    MUST_RECOMPUTE = 2
    PREFER_RECOMPUTE = 3
    MUST_CPU_OFFLOAD = 4
    PREFER_CPU_OFFLOAD = 5


@dataclasses.dataclass(kw_only=True)
class SelectiveCheckpointContext:
    """A policy's first argument. It is asked only in the forward pass, after the operator has run."""

    is_recompute: bool
    op_output: Any = None


# The two runs detach different numbers of tensors.
SAC_IGNORED_OPS = {ops.aten.detach.default}

_KEEPING = (True, CheckpointPolicy.MUST_SAVE, CheckpointPolicy.PREFER_SAVE)


class _Kept:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach()
        self.counter = tensor._counter or [0]
        self.version = self.counter[0]


# For each operator, what each of its calls left: a list that holds its results until they are used, or None.
_Calls = dict[OpOverload, list[list[Any] | None]]


class _Keeping(TorchDispatchMode):
    def __init__(self, policy: Callable[..., Any], calls: _Calls) -> None:
        self.policy, self.calls = policy, calls

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func not in SAC_IGNORED_OPS:
            context = SelectiveCheckpointContext(is_recompute=False, op_output=result)
            keeps = self.policy(context, func, *args, **(kwargs or {})) in _KEEPING
            self.calls.setdefault(func, []).append([trees.mapped_where(Tensor, _Kept, result)] if keeps else None)
        return result


class _Reusing(TorchDispatchMode):
    def __init__(self, calls: _Calls, allows_writes: bool) -> None:
        self.calls, self.allows_writes = calls, allows_writes

    def __enter__(self) -> Self:
        self.counts: collections.Counter[OpOverload] = collections.Counter()
        return super().__enter__()

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func in SAC_IGNORED_OPS:
            return func(*args, **(kwargs or {}))
        earlier, turn = self.calls.get(func, []), self.counts[func]
        self.counts[func] += 1
        if turn >= len(earlier):
            raise CheckpointError(f"The recomputation calls {func} more often than the forward pass did")
        if (kept := earlier[turn]) is None:
            return func(*args, **(kwargs or {}))
        if not kept:
            raise CheckpointError("A selective checkpoint serves one backward pass, which has used up what it kept")
        return trees.mapped_where(_Kept, self._checked, kept.pop())

    def _checked(self, kept: _Kept) -> Any:
        if kept.counter[0] != kept.version and not self.allows_writes:
            raise CheckpointError(
                "A result that the policy kept was written to. Recompute it, or pass allow_cache_entry_mutation=True"
            )
        kept.tensor._counter = [0]  # What the recomputation writes is no write to the first run's tensor.
        return kept.tensor


def create_selective_checkpoint_contexts(
    policy_fn_or_list: Callable[..., Any] | list[Any], allow_cache_entry_mutation: bool = False
) -> tuple[TorchDispatchMode, TorchDispatchMode]:
    """The pair that `context_fn` should return. Give `policy(ctx, op, *args, **kwargs)`, or the operators to keep."""
    policy: Any = policy_fn_or_list
    if isinstance(policy_fn_or_list, list):
        for op in policy_fn_or_list:
            if not isinstance(op, OpOverload):
                hint = f" Name an overload, such as {op}.default" if isinstance(op, OpOverloadPacket) else ""
                raise ValueError(f"The list takes operators of torch.ops, not {op!r}.{hint}")

        def policy(ctx: SelectiveCheckpointContext, op: OpOverload, /, *args: Any, **kwargs: Any) -> bool:
            return op in policy_fn_or_list

    elif not callable(policy):
        raise TypeError("policy_fn_or_list takes a callable, or ops in a list.")
    calls: _Calls = {}
    return _Keeping(policy, calls), _Reusing(calls, allow_cache_entry_mutation)

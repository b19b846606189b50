"""Collectives that return their result. An exchange between ranks carries gradients back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.support.missing import missing_names
from clorch.autograd import Function
from clorch.distributed import _movements

Sizes = Sequence[int] | None


def wait_tensor(tensor: Any) -> Any:
    """Whatever uses a collective's result waits for it anyway."""
    return tensor


class _AllToAll(Function):
    @staticmethod
    def forward(ctx: Any, sent: Any, received_sizes: Sizes, sent_sizes: Sizes, group: Any) -> Any:
        ctx.way_back = sent_sizes, received_sizes, group
        received = sent.new_empty((sum(received_sizes) if received_sizes else len(sent), *sent.shape[1:]))
        _movements.all_to_all_single(received, sent, received_sizes, sent_sizes, group)
        return received

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return _AllToAll.apply(*grads, *ctx.way_back), None, None, None


def all_to_all_single(self: Any, output_split_sizes: Sizes, input_split_sizes: Sizes, group: Any, tag: str = "") -> Any:
    """`group` is a process group, or a mesh of one dimension."""
    if tag:
        raise NotImplementedError("clorch does not find groups by tag. Pass the group itself")
    group = group.get_group() if hasattr(group, "get_group") else group
    return _AllToAll.apply(self, output_split_sizes, input_split_sizes, group)


all_to_all_single_autograd = all_to_all_single

__getattr__ = missing_names(__name__)

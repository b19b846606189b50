"""Wrapper subclasses that tests use as examples."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

__all__ = ["LoggingTensor", "TwoTensor"]


class TwoTensor(torch.Tensor):
    """Each op runs on both of its halves."""

    __module__ = "torch.testing._internal.two_tensor"

    def __new__(cls, a: Any, b: Any, outer_size: Any = None, outer_stride: Any = None) -> Any:
        like = {"dtype": a.dtype, "device": a.device, "requires_grad": a.requires_grad}
        return torch.Tensor._make_wrapper_subclass(cls, a.shape, a.stride(), a.storage_offset(), **like)

    def __init__(self, a: Any, b: Any, outer_size: Any = None, outer_stride: Any = None) -> None:
        self.a, self.b = a, b

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return f"TwoTensor({self.a!r}, {self.b!r})"

    def unwrapped(self) -> Any:
        return torch.stack([self.a, self.b])

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["a", "b"], None

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Any], meta: None, size: Any, stride: Any) -> Any:
        return TwoTensor(inner["a"], inner["b"])

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def on_half(name: str) -> Any:
            half_args, half_kwargs = tree_map_only(cls, lambda both: getattr(both, name), (args, kwargs or {}))
            return tree_flatten(func(*half_args, **half_kwargs))

        (firsts, structure), (seconds, _) = on_half("a"), on_half("b")
        if func._schema.is_mutable and func.__name__.partition(".")[0].endswith("_"):
            return args[0]
        pairs = zip(firsts, seconds, strict=True)
        return tree_unflatten([cls(a, b) if isinstance(a, torch.Tensor) else a for a, b in pairs], structure)


class LoggingTensor(torch.Tensor):
    """Each op runs on `elem`. It keeps no log, so the tests that read one are not run."""

    elem: Any

    def __new__(cls, elem: Any, *, requires_grad: bool = False) -> Any:
        like = {"dtype": elem.dtype, "device": elem.device, "requires_grad": requires_grad}
        wrapper = torch.Tensor._make_wrapper_subclass(cls, elem.shape, elem.stride(), elem.storage_offset(), **like)
        wrapper.elem = elem.detach() if requires_grad else elem
        return wrapper

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return f"LoggingTensor({self.elem!r})"

    def unwrapped(self) -> Any:
        return self.elem

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inner_args, inner_kwargs = tree_map_only(cls, cls.unwrapped, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, func(*inner_args, **inner_kwargs))

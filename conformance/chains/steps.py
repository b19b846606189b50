"""The ops that chains are made of. Each maps two tensors of one shape and a number to a tensor of that shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Step = Callable[[Any, Any, Any, float], Any]
# Gets an inexact result, and the size of the terms that it was summed from. The referee's own shakes it.
Inexact = Callable[..., Any]


def _function(name: str, *arguments: Any, **options: Any) -> Step:
    def step(lib: Any, x: Any, y: Any, c: float) -> Any:
        return lib.inexact((getattr(lib.torch, name, None) or getattr(lib.functional, name))(x, *arguments, **options))

    return step


def _total(lib: Any, x: Any, name: str, dim: Any) -> Any:
    """Whole numbers add up exactly, in any order."""
    terms = x.detach().double()
    size = getattr(terms.abs(), name)(dim, keepdim=True)
    is_exact = ((terms == terms.round()) & (terms.abs() < 100)).all(dim, keepdim=True)
    return lib.inexact(getattr(x, name)(dim, keepdim=True), size, is_exact)


def _product(lib: Any, x: Any, y: Any, c: float) -> Any:
    column = y.amax(0).unsqueeze(1)
    return lib.inexact(x @ column, x.detach().double().abs() @ column.detach().double().abs()).expand_as(x)


def _normalized(lib: Any, x: Any, y: Any, c: float) -> Any:
    x = x.clamp(-1e15, 1e15)
    terms = x.detach().double()
    spread = terms.std(-1, keepdim=True, correction=0)
    size = terms.abs().amax(-1, keepdim=True) / (spread + 1e-6)
    return lib.inexact(lib.functional.layer_norm(x, x.shape[-1:], eps=1e-12), size, spread == 0)


STEPS: dict[str, Step] = {
    # IEEE 754 fixes each of these results.
    "x + y": lambda lib, x, y, c: x + y,
    "x - y": lambda lib, x, y, c: x - y,
    "x * y": lambda lib, x, y, c: x * y,
    "x / y": lambda lib, x, y, c: x / y,
    "x + c": lambda lib, x, y, c: x + c,
    "x + c - c": lambda lib, x, y, c: x + c - c,
    "x * c": lambda lib, x, y, c: x * c,
    "x / c": lambda lib, x, y, c: x / c,
    "x * c / c": lambda lib, x, y, c: x * c / c,
    "x * c - x * c": lambda lib, x, y, c: x * c - x * c,
    "x * y - y * x": lambda lib, x, y, c: x * y - y * x,
    "x / y / y": lambda lib, x, y, c: x / y / y,
    "x / (y / c)": lambda lib, x, y, c: x / (y / c),
    "x / row": lambda lib, x, y, c: x / y[:1],
    "x / expanded": lambda lib, x, y, c: x / y[:, :1].expand_as(x),
    "expanded / expanded": lambda lib, x, y, c: x[:1, :1].expand_as(x) / y[:, :1].expand_as(x),
    "x * mask": lambda lib, x, y, c: x * (y > 0),
    "x * float mask": lambda lib, x, y, c: x * (y > 0).to(x.dtype),
    "mask / c": lambda lib, x, y, c: (y > x).to(x.dtype) / c,
    "x * zeros": lambda lib, x, y, c: x * lib.torch.zeros_like(x),
    "x / zeros": lambda lib, x, y, c: x / lib.torch.zeros_like(x),
    "x / negated zeros": lambda lib, x, y, c: x / -lib.torch.zeros_like(x),
    "1 / (x + zeros)": lambda lib, x, y, c: 1 / (x + lib.torch.zeros_like(x)),
    "x + full - full": lambda lib, x, y, c: x + lib.torch.full_like(x, c) - lib.torch.full_like(x, c),
    "x * full * full": lambda lib, x, y, c: x * lib.torch.full_like(x, c) * lib.torch.full_like(x, c),
    "sum of maximum": lambda lib, x, y, c: _total(lib, x.maximum(y), "sum", -1).expand_as(x),
    "sum of product": lambda lib, x, y, c: _total(lib, x * y, "sum", -1).expand_as(x),
    "sum of log": lambda lib, x, y, c: _total(lib, lib.inexact(x.log()), "sum", -1).expand_as(x),
    "sum of exp": lambda lib, x, y, c: _total(lib, lib.inexact(x.exp()), "sum", 0).expand_as(x),
    "x == y": lambda lib, x, y, c: (x == y).to(x.dtype),
    "x == x": lambda lib, x, y, c: (x == x).to(x.dtype),
    "where": lambda lib, x, y, c: lib.torch.where(y > 0, x, y),
    "masked_fill": lambda lib, x, y, c: x.masked_fill(y > 0, -1e9),
    "neg": lambda lib, x, y, c: -x,
    "abs": lambda lib, x, y, c: x.abs(),
    "square": lambda lib, x, y, c: x.square(),
    "reciprocal": lambda lib, x, y, c: x.reciprocal(),
    "relu": lambda lib, x, y, c: x.relu(),
    "clamp": lambda lib, x, y, c: x.clamp(-2, 3),
    "maximum": lambda lib, x, y, c: x.maximum(y),
    "floor": lambda lib, x, y, c: x.floor(),
    "through bfloat16": lambda lib, x, y, c: x.bfloat16().to(x.dtype),
    "through float16": lambda lib, x, y, c: x.half().to(x.dtype),
    "flip": lambda lib, x, y, c: x.flip(-1),
    "x - amax": lambda lib, x, y, c: x - x.amax(-1, keepdim=True),
    "amin of columns": lambda lib, x, y, c: x.amin(0).expand_as(x),
    "max of all": lambda lib, x, y, c: x.max().expand_as(x),
    "max with index": lambda lib, x, y, c: x.max(-1, keepdim=True).values.expand_as(x),
    "infinity norm": lambda lib, x, y, c: x.norm(p=float("inf")).expand_as(x),
    # These may be off by a few steps.
    **{name: _function(name) for name in ("sqrt", "rsqrt", "exp", "log", "log1p", "tanh", "sigmoid", "erf", "silu")},
    "pow": _function("pow", 1.5),
    "log of exp": lambda lib, x, y, c: lib.inexact(lib.inexact(x.exp()).log()),
    "exp * exp": lambda lib, x, y, c: lib.inexact(x.exp()) * lib.inexact(y.exp()),
    "x / exp": lambda lib, x, y, c: x / lib.inexact(y.exp()),
    "x / sqrt": lambda lib, x, y, c: x / lib.inexact(y.sqrt()),
    "root of square": lambda lib, x, y, c: lib.inexact((x * x).sqrt()),
    "softmax": _function("softmax", -1),
    "scaled softmax": lambda lib, x, y, c: lib.inexact((x * c).softmax(-1)),
    "x - mean": lambda lib, x, y, c: x - _total(lib, x, "mean", -1),
    "sum of columns": lambda lib, x, y, c: _total(lib, x, "sum", 0).expand_as(x),
    "mean of clamp": lambda lib, x, y, c: _total(lib, x.clamp(-1, 1), "mean", (0, 1)).expand_as(x),
    "product": _product,
    "layer_norm": _normalized,
}

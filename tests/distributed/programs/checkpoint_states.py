"""States for sharded checkpoints. It runs on clorch, and on PyTorch."""

import collections
import io
import warnings

import numpy as np

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64", "float16", "bfloat16"]
DTYPES += ["float32", "float64", "complex32", "complex64", "complex128", "float8_e4m3fn", "float8_e5m2"]
SHAPES = {"even": (4, 6), "uneven": (5, 3), "short": (1, 7), "empty": (0, 2), "deep": (3, 2, 5)}


def counting(torch, shape, start=1):
    return torch.arange(start, start + np.prod(shape, dtype=int), dtype=torch.float32).view(shape)


def tensors(torch, start=1):
    """Each can be sharded along its first two dimensions."""
    found = {name: counting(torch, shape, start) for name, shape in SHAPES.items()}
    with warnings.catch_warnings(action="ignore"):  # PyTorch calls complex32 experimental.
        return found | {name: counting(torch, (3, 3), start).remainder(5).to(getattr(torch, name)) for name in DTYPES}


def nested(torch, start=1):
    """With another `start`, every value differs."""
    return {
        "model": collections.OrderedDict(weight=counting(torch, (3, 2), start).t(), count=torch.tensor(start)),
        "half": counting(torch, (2,), start).bfloat16(),
        "groups": [{"lr": 0.5 * start, "betas": (0.9, start), "params": ["weight"] * start}, {"lr": None}],
        "by_number": {3: counting(torch, (2,), start)},
        "pair": (counting(torch, (1,), start), "text" * start),
        "long": bytes([start]) * 2000,
        "limit": float("inf") if start == 1 else 0.0,
    }


def plain(value):
    """Something that `==` compares, with the types in it."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    if isinstance(value, io.BytesIO):
        return "BytesIO", value.getvalue()
    if isinstance(value, np.ndarray):
        return "ndarray", str(value.dtype), value.tolist()
    if hasattr(value, "full_tensor"):
        value = value.full_tensor()
    return (str(value.dtype), tuple(value.shape), value.tolist()) if hasattr(value, "requires_grad") else value


# How a run is divided after each restart, and how its state gets there.
STAGES = [("tensor", "sharded"), ("2-D", "flat"), ("DDP", "sharded"), ("2-D", "no optimizer"), ("FSDP", "sharded")]
STAGES += [("2-D", "broadcast"), ("tensor", "whole")]


def made(torch, seed, divided=lambda model: model):
    torch.manual_seed(seed)
    model = divided(torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3)))
    return model, torch.optim.Adam(model.parameters(), 0.05 + seed, foreach=False)


def step(torch, model, optimizer):
    loss = model(counting(torch, (4, 5)).sin()).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()

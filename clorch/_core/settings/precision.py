"""PyTorch's switches for TF32 and for deterministic convolutions, which apply on accelerators."""

from __future__ import annotations

import warnings
from typing import Any

from clorch._runtime.ir import devices, numerics
from clorch._runtime.record import capture, segment

_LEVELS = ("highest", "high", "medium")

# A switch that says "none" follows its parent.
_PARENTS = {"matmul": "cuda", "conv": "cuda", "rnn": "cuda", "cuda": "generic"}
# What a switch that was never set says, if no parent decides.
_DEFAULTS = {"conv": "tf32", "rnn": "tf32"}

_given: dict[str, Any] = {}


def fp32_precision(switch: str) -> str:
    return _resolved(_given, switch)


def _resolved(given: dict[str, Any], switch: str) -> str:
    name: str | None = switch
    while name is not None:
        if given.get(name, "none") != "none":
            found: str = given[name]
            return found if found != "bf16" or switch == "generic" else "none"
        name = _PARENTS.get(name)
    return "none" if switch in given else _DEFAULTS.get(switch, "none")


def set_fp32_precision(switch: str, precision: str) -> None:
    allowed = ("none", "ieee", "tf32", "bf16") if switch == "generic" else ("none", "ieee", "tf32")
    if precision not in allowed:
        raise RuntimeError(f"fp32_precision must be one of {', '.join(allowed)}, not {precision!r}")
    restore(_given | {switch: precision})


def is_deterministic() -> bool:
    return numerics.on_accelerators.deterministic


def set_deterministic(deterministic: bool) -> None:
    restore(_given | {"deterministic": deterministic})


def set_float32_matmul_precision(precision: str) -> None:
    """Let an accelerator multiply float32 matrices in TF32 ("high", "medium"), or not ("highest")."""
    if not isinstance(precision, str):
        raise RuntimeError(f"set_float32_matmul_precision expects a str, but got {type(precision).__name__}")
    if precision not in _LEVELS:
        warnings.warn(f"{precision} is not one of {', '.join(_LEVELS)}, so the precision stays as it is", stacklevel=2)
        return
    restore(_given | {"matmul": "ieee" if precision == "highest" else "tf32", "is medium": precision == "medium"})


def get_float32_matmul_precision() -> str:
    if fp32_precision("matmul") != "tf32":
        return "highest"
    return "medium" if _given.get("is medium") else "high"


def snapshot() -> dict[str, Any]:
    return dict(_given)


def restore(given: dict[str, Any]) -> None:
    """Put the switches in this state. Ops that were already called keep the old one."""
    global _given
    wanted = numerics.Numerics(
        _resolved(given, "matmul") == "tf32", _resolved(given, "conv") == "tf32", given.get("deterministic", False)
    )
    if wanted != numerics.on_accelerators and devices.is_accelerator_in_use():
        capture.refuse("changes a flag of torch.backends, which applies to a whole program. Set it outside")
        segment.synchronize()
    _given, numerics.on_accelerators = given, wanted

"""The names that `clorch check` has advice for. The tests run an example of each entry on both libraries.

Whether a name exists is never decided here. A MISSING entry only gives the advice for names, at or under its own, that
clorch turns out to lack. What always raises needs no entry either: `NoReturn` or `Refused` marks it.
The reasons for whole parts of PyTorch are in `_compat/reasons.py`.
"""

from __future__ import annotations

import enum
import re
from typing import Any, NamedTuple


class Kind(enum.Enum):
    MISSING = "missing"
    REFUSED = "refused"
    DIFFERS = "differs"


class Entry(NamedTuple):
    kind: Kind
    names: str
    """Paths between spaces. One that starts with a dot is under `torch`."""
    advice: str
    argument: str | None = None
    """The entry is only for calls that pass this, as something other than None."""
    values: str | None = None
    """And only if `str` of it matches this pattern."""

    def paths(self) -> list[str]:
        return [f"torch{name}" if name.startswith(".") else name for name in self.names.split()]

    def applies_to(self, value: Any) -> bool:
        return self.values is None or re.fullmatch(self.values, str(value)) is not None


MISSING, REFUSED, DIFFERS = Kind

TABLE = (
    Entry(
        MISSING,
        ".classes .ops",
        "clorch cannot load PyTorch's C++ or CUDA operators. Write the op in torch functions, or use clorch.call_jax.",
    ),
    Entry(
        MISSING,
        ".Tensor.index .Tensor.name .Tensor.reinforce .Tensor.slice_inverse",
        "clorch's Tensor does not have this rarely used member.",
    ),
    Entry(
        MISSING,
        "apex bitsandbytes deepspeed flash_attn torch_scatter torch_sparse torch_xla torchaudio torchtext xformers",
        "Its compiled code works on PyTorch's own tensors, and not on clorch's. Take the path that does without it.",
    ),
    Entry(
        REFUSED,
        ".device",
        'clorch\'s devices are "cpu" and "cuda", which is whichever accelerator JAX finds. "auto" picks one.',
        "type",
        r"(mps|xpu|xla|hpu|mtia)(:\d+)?",
    ),
    Entry(REFUSED, ".lobpcg", "clorch solves the problem directly, so there are no iterations to track.", "tracker"),
    Entry(
        REFUSED,
        ".profiler.profile",
        "clorch's profiler records no Kineto traces. Leave it out.",
        "experimental_config",
    ),
    Entry(
        DIFFERS,
        """.qint8 .quint8 .qint32 .quint4x2 .quint2x4 .bit .bits8 .bits16 .bits1x8 .bits2x4 .bits4x2 .float4_e2m1fn_x2
        .int1 .int2 .int3 .int4 .int5 .int6 .int7 .uint2 .uint3 .uint4 .uint5 .uint6 .uint7 .uint1""",
        "The dtype can be named and compared, but making a tensor of it raises. Keep the bytes in a uint8 tensor. "
        "quantize_dynamic does take qint8.",
    ),
    Entry(
        DIFFERS,
        ".jit.script .jit.trace",
        "The result runs as Python, and has no .save(), .graph or .code. Loops are compiled without it.",
    ),
    Entry(
        DIFFERS,
        ".use_deterministic_algorithms",
        "Nothing is compiled while it is on, which is slower. Two runs from one seed give the same bits without it.",
        "mode",
        "True",
    ),
    Entry(
        DIFFERS,
        ".nn.Module.register_backward_hook",
        "grad_input is that of clorch's last op, which may not be PyTorch's. Use register_full_backward_hook.",
    ),
    Entry(
        DIFFERS,
        ".nn.attention.bias.CausalBias",
        "It works as an attn_mask, but is not a Tensor.",
    ),
)

"""What the processor can do."""

import numpy as np

from clorch._core.support.missing import missing_names

__all__ = ["get_cpu_capability"]


def get_cpu_capability() -> str:
    """The widest of "AVX512", "AVX2" and "DEFAULT" that this processor has."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    present = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    # NumPy names them by instruction set before 2.4, and by level since.
    if present & {"AVX512_SKX", "X86_V4"}:
        return "AVX512"
    return "AVX2" if present & {"AVX2", "X86_V3"} else "DEFAULT"


__getattr__ = missing_names(__name__)

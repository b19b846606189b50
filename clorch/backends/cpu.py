"""What the processor can do."""

from clorch._core.missing import missing_names

__all__ = ["get_cpu_capability"]


def get_cpu_capability() -> str:
    """The widest of "AVX512", "AVX2" and "DEFAULT" that this processor has."""
    from numpy._core._multiarray_umath import __cpu_features__ as features

    return "AVX512" if features.get("AVX512_SKX") else "AVX2" if features.get("AVX2") else "DEFAULT"


__getattr__ = missing_names(__name__)

"""A hint. Memory that PyTorch leaves unset, or fills with NaN under this switch, is always zero in clorch."""

from clorch._core.support.missing import missing_names

__all__ = ["fill_uninitialized_memory"]

fill_uninitialized_memory = True

__getattr__ = missing_names(__name__)

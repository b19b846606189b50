"""Assertions and sample data for tests."""

from clorch._core.support.missing import missing_names
from clorch.testing._comparison import assert_close
from clorch.testing._creation import make_tensor

__all__ = ["assert_close", "make_tensor"]

__getattr__ = missing_names(__name__)

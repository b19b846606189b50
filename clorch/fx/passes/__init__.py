"""Analyses of graphs."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.fx.passes import shape_prop

__all__ = ["shape_prop"]

__getattr__ = _missing_names(__name__)

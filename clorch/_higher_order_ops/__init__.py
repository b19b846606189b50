"""Ops that take functions."""

from clorch._core.support.missing import missing_names
from clorch._higher_order_ops.associative_scan import associative_scan
from clorch.compiler._symbolic import cond, while_loop

__getattr__ = missing_names(__name__)

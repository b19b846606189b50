"""Ops that depend on the order of the elements' values."""

from clorch._ops.ordering.sorting import *

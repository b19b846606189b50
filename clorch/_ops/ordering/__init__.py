"""Ops that depend on the order of the elements' values."""

from clorch._ops.ordering.distinct import *
from clorch._ops.ordering.histograms import *
from clorch._ops.ordering.ranks import *
from clorch._ops.ordering.running import *
from clorch._ops.ordering.searching import *
from clorch._ops.ordering.sorting import *

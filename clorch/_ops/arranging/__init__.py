"""Ops that move elements about and compute nothing."""

from clorch._ops.arranging.diagonals import *
from clorch._ops.arranging.grids import *
from clorch._ops.arranging.repeating import *
from clorch._ops.arranging.splitting import *
from clorch._ops.arranging.stacking import *

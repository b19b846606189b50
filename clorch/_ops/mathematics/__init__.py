"""Elementwise mathematics beyond arithmetic."""

from clorch._ops.mathematics.bessel import *
from clorch._ops.mathematics.classification import *
from clorch._ops.mathematics.complex_numbers import *
from clorch._ops.mathematics.divisors import *
from clorch._ops.mathematics.error_functions import *
from clorch._ops.mathematics.floats import *
from clorch._ops.mathematics.gamma import *
from clorch._ops.mathematics.logarithms import *
from clorch._ops.mathematics.rounding import *
from clorch._ops.mathematics.trigonometry import *

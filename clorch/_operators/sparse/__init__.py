"""Sparse tensors, loaded when the first is made. These modules add the rules by which ops treat them."""

from clorch._operators.sparse import (
    addition,
    conversion,
    copies,
    members,
    multiplication,
    printing,
    products,
    rearranging,
    reductions,
    sampled_products,
    transposing,
    unary,
)

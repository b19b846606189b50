"""The Tensor: its fields, views, writes and text."""

from clorch._core.support.renamed import names_that_left

__getattr__ = names_that_left(__name__, "clorch._core.tensor.base", "Tensor")

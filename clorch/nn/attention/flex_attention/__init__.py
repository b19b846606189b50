"""Attention with a function for its scores and its mask. It works on blocks, and skips those that are masked."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.nn.attention.flex_attention import _attention, _masks, _options
from clorch.nn.attention.flex_attention._attention import *
from clorch.nn.attention.flex_attention._masks import *
from clorch.nn.attention.flex_attention._masks import _DEFAULT_SPARSE_BLOCK_SIZE
from clorch.nn.attention.flex_attention._options import *

__all__ = []
__all__ += _attention.__all__
__all__ += _masks.__all__
__all__ += _options.__all__

__getattr__ = _missing_names(__name__)

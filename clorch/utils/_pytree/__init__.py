"""Nested containers, to which libraries add types. Unlike in JAX, None is a leaf and dicts keep their order."""

from clorch._core.support.missing import missing_names
from clorch._core.support.tree_nodes import *
from clorch._core.support.tree_nodes import _dict_flatten, _dict_flatten_with_keys, _dict_unflatten
from clorch.utils._pytree._traversal import *

__getattr__ = missing_names(__name__)

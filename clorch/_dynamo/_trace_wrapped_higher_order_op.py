"""A switch that mask functions need on PyTorch."""

import contextlib

from clorch._core.support.missing import missing_names


class TransformGetItemToIndex(contextlib.nullcontext[None]):
    """Lets a 0-d tensor be an index under `vmap`, which in clorch it always may."""


__getattr__ = missing_names(__name__)

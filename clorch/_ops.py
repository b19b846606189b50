"""The classes of the objects in `torch.ops`."""

from clorch._core.support.missing import missing_names
from clorch._core.support.refusals import Refused
from clorch._dispatching.operators import OpOverload, OpOverloadPacket

__all__ = ["HigherOrderOperator", "OpOverload", "OpOverloadPacket"]


class HigherOrderOperator(Refused, reason="clorch runs control flow in Python, and dispatches the ops inside it"):
    pass


__getattr__ = missing_names(__name__)
# Pickles from 0.1.0 name modules beneath this one, which `renamed` serves.
__path__: list[str] = []

"""How much memory tensors hold, and which lines made those that are still alive."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.memory._accounting import Leak, Usage, live, track

__all__ = ["Leak", "Usage", "live", "track"]

__getattr__ = _missing_names(__name__)

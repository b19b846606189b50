"""Signal processing."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.signal import windows

__all__ = ["windows"]

__getattr__ = _missing_names(__name__)

"""What scripts call before they know whether there is an "xpu" device. There never is."""

from clorch._core.support.missing import missing_names
from clorch.mps import device_count, empty_cache, is_available, manual_seed

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "manual_seed_all"]

manual_seed_all = manual_seed

__getattr__ = missing_names(__name__)

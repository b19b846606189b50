"""Automatic mixed precision."""

from clorch._core.support.missing import missing_names
from clorch.amp.autocast_mode import autocast, custom_bwd, custom_fwd, is_autocast_available
from clorch.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

__getattr__ = missing_names(__name__)

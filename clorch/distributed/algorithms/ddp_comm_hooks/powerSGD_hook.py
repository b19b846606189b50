"""Low-rank compression of gradients, which libraries list among their options. clorch does not have it."""

from clorch._core.support.missing import missing_names
from clorch._core.support.refusals import Refused, refusal

__all__ = ["PowerSGDState", "batched_powerSGD_hook", "powerSGD_hook"]

_REASON = "clorch does not provide PowerSGD. Use default_hooks.bf16_compress_hook to halve what is sent"


class PowerSGDState(Refused, reason=_REASON):
    pass


powerSGD_hook = refusal("powerSGD_hook", _REASON)
batched_powerSGD_hook = refusal("batched_powerSGD_hook", _REASON)

__getattr__ = missing_names(__name__)

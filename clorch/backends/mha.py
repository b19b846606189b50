"""The switch for the inference path on which `nn.TransformerEncoder` gives zeros at padded positions."""

from clorch._core.missing import missing_names
from clorch._core.switches import switch

__all__ = ["get_fastpath_enabled", "set_fastpath_enabled"]

_set, get_fastpath_enabled = switch()


def set_fastpath_enabled(value: bool) -> None:
    _set(value)


__getattr__ = missing_names(__name__)

"""The switch for the inference path on which `nn.TransformerEncoder` gives zeros at padded positions."""

from clorch._core.settings.switches import switch
from clorch._core.support.missing import missing_names

__all__ = ["get_fastpath_enabled", "set_fastpath_enabled"]

_set, get_fastpath_enabled = switch()


def set_fastpath_enabled(value: bool) -> None:
    _set(value)


__getattr__ = missing_names(__name__)

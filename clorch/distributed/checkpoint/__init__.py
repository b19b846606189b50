"""State dicts of distributed models. `clorch.checkpoint` writes them to files."""

from clorch._core.support.missing import missing_names as _missing_names

__all__: list[str] = []

__getattr__ = _missing_names(__name__, {"state_dict": "state_dict"})

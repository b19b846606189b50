"""The errors and the log settings of the launcher, under the names that PyTorch gives them."""

from clorch._core.support.missing import missing_names as _missing_names

__getattr__ = _missing_names(__name__, {name: name for name in ("multiprocessing", "rendezvous")})

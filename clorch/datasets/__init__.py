"""Classic data sets and CSV files as tensors, with seeded splits and feature scaling."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.datasets._catalog import load, names
from clorch.datasets._csv import from_csv
from clorch.datasets._samples import Samples
from clorch.datasets._scaling import Scaler

__all__ = ["Samples", "Scaler", "from_csv", "load", "names"]

__getattr__ = _missing_names(__name__)

"""What a DataLoader is built from."""

from clorch._core.support.missing import missing_names

__getattr__ = missing_names(__name__)

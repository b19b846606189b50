"""What scripts call before they know whether there is an "mps" device. There never is: any accelerator is "cuda"."""

from clorch._core.support.missing import missing_names

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed"]


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def manual_seed(seed: int) -> None:
    """There is no generator to seed."""


def empty_cache() -> None:
    """There is no memory to free."""


__getattr__ = missing_names(__name__)

"""Warnings that are issued once in a process."""

from clorch._runtime.observe import callsite

__all__ = ["is_warn_always_enabled", "set_warn_always"]

_switches = {"warn_always": False}
_warned: set[str] = set()


def set_warn_always(b: bool, /) -> None:
    """Choose whether the warnings that are issued once in a process are issued at every call."""
    if not isinstance(b, bool):
        raise RuntimeError(f"set_warn_always expects a bool, but got {type(b).__name__}")
    _switches["warn_always"] = b


def is_warn_always_enabled() -> bool:
    return _switches["warn_always"]


def warn_once(message: str) -> None:
    if is_warn_always_enabled() or message not in _warned:
        _warned.add(message)
        callsite.warn(message)

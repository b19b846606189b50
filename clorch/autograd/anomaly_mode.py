"""The switches for anomaly detection, which apply to the whole process."""

from __future__ import annotations

import warnings

from clorch._core.tape import anomalies

__all__ = ["detect_anomaly", "set_detect_anomaly"]


def is_anomaly_enabled() -> bool:
    return anomalies.enabled


def is_anomaly_check_nan_enabled() -> bool:
    return anomalies.checks_nan


def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
    for name, given in (("enabled", enabled), ("check_nan", check_nan)):
        if not isinstance(given, bool):
            raise TypeError(f"set_anomaly_enabled(): argument '{name}' must be bool, not {type(given).__name__}")
    anomalies.configure(enabled, check_nan)


class detect_anomaly:
    """Inside it, a backward pass stops at the first NaN and names the forward line that is responsible."""

    def __init__(self, check_nan: bool = True) -> None:
        self.check_nan = check_nan
        warnings.warn("Anomaly Detection has been enabled. It is slow, so use it only to debug.", stacklevel=2)

    def __enter__(self) -> None:
        self._previous = anomalies.enabled, anomalies.checks_nan
        set_anomaly_enabled(True, self.check_nan)

    def __exit__(self, *exception: object) -> None:
        set_anomaly_enabled(*self._previous)


class set_detect_anomaly:
    """Takes effect when it is made, so it works as a plain call and as a context manager."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._previous = anomalies.enabled, anomalies.checks_nan
        set_anomaly_enabled(mode, check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        set_anomaly_enabled(*self._previous)

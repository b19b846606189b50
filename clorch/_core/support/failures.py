"""Carries an exception to another process."""

from __future__ import annotations

import pickle
import sys
import traceback
from typing import Any, NoReturn


class _Verbatim(str):
    """KeyError shows the repr of its argument, which would put a traceback on one line."""

    __repr__ = str.__str__


class ExceptionWrapper:
    """An exception, by default the one being handled, in a form that can always be pickled."""

    def __init__(self, exc_info: Any = None, where: str = "in background") -> None:
        kind, error, frames = exc_info or sys.exc_info()
        self.exc_msg, self.where = "".join(traceback.format_exception(kind, error, frames)), where
        self._name = getattr(kind, "__name__", "nothing")
        try:
            self._pickled_type = pickle.dumps(kind)
        except (pickle.PicklingError, AttributeError):
            self._pickled_type = pickle.dumps(RuntimeError)

    @property
    def exc_type(self) -> Any:
        return pickle.loads(self._pickled_type)

    def reraise(self) -> NoReturn:
        raise self._error()

    def _error(self) -> BaseException:
        message = f"Caught {self._name} {self.where}.\nOriginal {self.exc_msg}"
        try:
            kind = self.exc_type
            error: BaseException = kind(_Verbatim(message) if issubclass(kind, KeyError) else message)
        except Exception:  # The type needs other arguments, or exists only in the other process.
            return RuntimeError(message)
        return error

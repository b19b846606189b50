"""The error that all ranks raise when a save or a load fails on any."""

from __future__ import annotations

import traceback

__all__ = ["CheckpointException"]

WRAPPED_EXCEPTION = tuple[BaseException, traceback.StackSummary]


class CheckpointException(BaseException):
    """`failures` has the error of each rank that failed, and its stack. `except Exception` does not catch this."""

    def __init__(self, msg: str, failures: dict[int, WRAPPED_EXCEPTION]) -> None:
        super().__init__(msg, failures)
        self.failures = failures

    def __str__(self) -> str:
        ranks_by_text: dict[str, list[int]] = {}
        for rank, (error, _) in self.failures.items():
            ranks_by_text.setdefault("".join(traceback.format_exception_only(error)).strip(), []).append(rank)
        causes = (f"On rank {', '.join(map(str, ranks))}: {text}" for text, ranks in ranks_by_text.items())
        return "\n".join([str(self.args[0]), *causes])

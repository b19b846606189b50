"""What the launcher prints: its own notes, and the lines that ranks write to logs under `--tee`."""

from __future__ import annotations

import contextlib
import socket
import string
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import BinaryIO, TextIO

from clorch.distributed.elastic.multiprocessing.api import LogsDest
from clorch.distributed.launcher._config import LaunchConfig

_SECONDS_BETWEEN_LOOKS = 0.05
_LONGEST_LINE = 1 << 16


def say(message: str) -> None:
    print(f"clorch.distributed.run: {message}", file=sys.stderr, flush=True)


class _Tail:
    """Follows one log. A rank writes to the file itself, so a console that is slow or closed never holds it up."""

    def __init__(
        self, log: BinaryIO, prefix: str, console: TextIO, filters: Sequence[str], copy: TextIO | None
    ) -> None:
        self.log, self.prefix, self.console, self.filters, self.copy = log, prefix, console, filters, copy
        self.line = b""
        log.seek(0, 2)

    def show_new_lines(self, is_last_look: bool) -> None:
        while piece := self.log.readline(_LONGEST_LINE):
            self.line += piece
            if self.line.endswith(b"\n") or len(self.line) >= _LONGEST_LINE:
                self._show()
        if self.line and is_last_look:
            self._show()

    def _show(self) -> None:
        text, self.line = self.line.decode(errors="backslashreplace").removesuffix("\n"), b""
        if self.copy and any(each in text for each in self.filters):
            print(self.prefix + text, file=self.copy, flush=True)
        with contextlib.suppress(OSError, ValueError):
            self.console.write(f"{self.prefix}{text}\n")
            self.console.flush()


def _prefix(config: LaunchConfig, local_rank: int, rank: str) -> str:
    template = string.Template(config.log_line_prefix_template or "[${role_name}${local_rank}]:")
    return template.safe_substitute(
        role_name=config.role, local_rank=local_rank, rank=rank, hostname=socket.gethostname()
    )


@contextlib.contextmanager
def echoing(config: LaunchConfig, logs: LogsDest, variables: dict[int, dict[str, str]]) -> Iterator[None]:
    streams = (
        (logs.tee_stdouts, sys.stdout, config.duplicate_stdout_filters, logs.filtered_stdout),
        (logs.tee_stderrs, sys.stderr, config.duplicate_stderr_filters, logs.filtered_stderr),
    )
    tails: list[_Tail] = []
    has_ended = threading.Event()

    def follow() -> None:
        is_last_look = False
        while not is_last_look:
            is_last_look = has_ended.wait(_SECONDS_BETWEEN_LOOKS)
            for tail in tails:
                tail.show_new_lines(is_last_look)

    with contextlib.ExitStack() as files:
        for paths, console, filters, filtered in streams:
            copy = files.enter_context(open(filtered, "a", encoding="utf-8")) if filters and filtered else None
            for local_rank, path in paths.items():
                prefix = _prefix(config, local_rank, variables[local_rank]["RANK"])
                tails.append(_Tail(files.enter_context(open(path, "a+b")), prefix, console, filters or (), copy))
        if tails:
            follower = threading.Thread(target=follow, name="clorch logs", daemon=True)
            follower.start()
            files.callback(follower.join)
            files.callback(has_ended.set)
        yield

"""Starts the script in a process of its own, and reads back what was recorded."""

from __future__ import annotations

import collections
import dataclasses
import functools
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from clorch._runtime.system.drafts import scratch_folder
from clorch._tools.compare.probe import start
from clorch._tools.compare.probe.events import Event
from clorch._tools.compare.probe.watching import Job
from clorch._tools.launcher.aliases import SHIM

PYTORCH, CLORCH = "PyTorch", "clorch"

_SHOWN_LINES = 20
_FIND_PACKAGES = """
from importlib import metadata, util
print(*[name for name in ("torch", "numpy") if not util.find_spec(name)])
print(*["activated" for each in metadata.distributions(name="torch") if "clorch" in each.version])
"""


class CannotCompare(Exception):
    pass


@dataclasses.dataclass
class Run:
    events: list[Event]
    facts: dict[str, Any]
    failure: str | None = None
    """How the script failed, with the end of its output."""

    @property
    def is_cut(self) -> bool:
        return bool(self.failure or self.facts.get("is_full"))

    @classmethod
    def read(cls, lines: Iterable[str], failure: str | None = None) -> Run:
        run = cls([], {}, failure)
        for fields in (json.loads(line) for line in lines if line.endswith("\n")):  # A crash can cut the last one.
            if "facts" in fields:
                run.facts |= fields["facts"]
            else:
                run.events.append(Event.from_fields(fields))
        return run


@dataclasses.dataclass(frozen=True)
class Script:
    program: list[str]
    """The script or module, and its arguments."""
    is_module: bool
    python: str
    """The interpreter that has PyTorch."""
    timeout: float | None
    shows_output: bool

    def require_pytorch(self) -> None:
        try:
            options: dict[str, Any] = {"env": _environment(), "stdin": subprocess.DEVNULL, "timeout": 120}
            asked = subprocess.run([self.python, "-c", _FIND_PACKAGES], capture_output=True, check=True, **options)
        except (OSError, subprocess.SubprocessError) as error:
            raise CannotCompare(f"{self.python} does not run as a Python interpreter: {error}") from None
        if b"activated" in asked.stdout.split():
            raise CannotCompare(
                f"torch means clorch for {self.python}, whose environment is activated. "
                "Name an interpreter that has PyTorch with --python"
            )
        for package, known_as in (("torch", "PyTorch"), ("numpy", "NumPy")):
            if package.encode() in asked.stdout.split():
                raise CannotCompare(
                    f"{known_as} is not installed for {self.python}, and a comparison needs it. "
                    f"Run `pip install {package}`, or name an interpreter that has it with --python"
                )

    def run(self, job: Job) -> Run:
        settings = {"PYTHONHASHSEED": str(job.seed), "PYTHONUNBUFFERED": "1"}
        if not job.is_timed:  # Hooks do not run inside what PyTorch has compiled.
            settings |= {"TORCH_COMPILE_DISABLE": "1", "PYTORCH_JIT": "0"}
        interpreter = [self.python] if job.library == PYTORCH else [sys.executable, "-m", "clorch"]
        with scratch_folder() as folder:
            log = Path(folder, "events")
            log.touch()
            request = {"job": vars(job), "log": str(log), "program": self.program, "is_module": self.is_module}
            failure = self._wait_for([*interpreter, start.__file__, json.dumps(request)], _environment() | settings)
            with log.open() as lines:
                return Run.read(lines, failure)

    def _wait_for(self, command: list[str], environment: dict[str, str]) -> str | None:
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(command, env=environment, bufsize=0, **pipes)
        tail: collections.deque[int] = collections.deque(maxlen=8192)
        reader = threading.Thread(target=self._drain, args=(process.stdout, tail), daemon=True)
        reader.start()
        try:
            status = process.wait(self.timeout)
            ending = f"it exited with status {status}" if status > 0 else f"signal {-status} ended it"
        except subprocess.TimeoutExpired:
            status, ending = 1, f"it was stopped at the timeout of {self.timeout:g} s"
        finally:
            process.kill()
            process.wait()
        reader.join(2)  # A process that the script started may hold the pipe open.
        lines = bytes(tail.copy()).decode(errors="replace").splitlines()[-_SHOWN_LINES:]
        return "\n    ".join([ending + (", after printing" if lines else ""), *lines]) if status else None

    def _drain(self, pipe: IO[bytes], tail: collections.deque[int]) -> None:
        with pipe:
            for chunk in iter(functools.partial(pipe.read, 65536), b""):
                tail.extend(chunk)
                if self.shows_output:
                    print(chunk.decode(errors="replace"), end="", file=sys.stderr, flush=True)


def _environment() -> dict[str, str]:
    """Without the folder through which a process under the launcher hands clorch to its children."""
    path = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry != SHIM]
    return dict(os.environ, PYTHONPATH=os.pathsep.join(path))

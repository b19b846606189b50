"""Runs scripts as users do, in a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def run_python(*arguments, check=True, typed=None, **environment):
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    finished = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": search_path} | {name: str(value) for name, value in environment.items()},
        input=typed,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or finished.returncode == 0, finished.stderr
    return finished


def run_clorch(*arguments, **options):
    return run_python("-m", "clorch", *arguments, **options)

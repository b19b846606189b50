"""Each script in cases/ prints what PyTorch printed for it."""

import re

import pytest

from tests.processes import ROOT, run_clorch


def runs(script):
    """A script's loop is compiled once it repeats. Compiling all else in it too is left to the longer run."""
    has_loop = re.search(r"^\s*for .* in range", script.read_text(), re.MULTILINE)
    for executor in ("auto", "repeats", "hot") if has_loop else ("auto", "hot"):
        marks = [pytest.mark.long] if has_loop and executor == "hot" else []
        yield pytest.param(script, executor, id=f"{script.stem}-{executor}", marks=marks)


@pytest.mark.parametrize(
    ("script", "executor"), [run for script in sorted((ROOT / "tests/cases").glob("*.py")) for run in runs(script)]
)
def test_case_prints_pytorchs_output(script, executor):
    assert run_clorch(script, CLORCH_EXECUTOR=executor).stdout == script.with_suffix(".out").read_text()

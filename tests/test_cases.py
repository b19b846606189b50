"""Each script in cases/ prints what PyTorch printed for it."""

import pytest

from tests.processes import ROOT, run_clorch


@pytest.mark.parametrize("executor", ["auto", "hot"])
@pytest.mark.parametrize("script", sorted((ROOT / "tests/cases").glob("*.py")), ids=lambda path: path.stem)
def test_case_prints_pytorchs_output(script, executor):
    assert run_clorch(script, CLORCH_EXECUTOR=executor).stdout == script.with_suffix(".out").read_text()

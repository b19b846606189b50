"""The example notebooks run in full, and get the results that their text promises."""

import re

import nbformat
import pytest

from tests.notebooks.kernel import started
from tests.processes import ROOT


def run(name):
    """The notebook's text results, and its number of plots."""
    notebook = nbformat.read(ROOT / "examples" / name, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells), "Commit notebooks without their outputs"
    with started() as kernel:
        outputs = [output for cell in cells for output in kernel.run(cell.source).outputs]
    text = "\n".join(output.get("text") or output.data["text/plain"] for output in outputs)
    assert "100%" in text and "Warning" not in text
    return text, sum("image/png" in output.get("data", {}) for output in outputs)


def test_autograd():
    text, plots = run("autograd.ipynb")
    for result in ("tensor(14.)", "tensor(16.)", "tanh²: True", "is right: True"):
        assert result in text
    assert re.search(r"tensor\(\[1\.0*, 1\.0*\]\)", text)
    assert float(re.search(r"from the cosine: (\S+)", text)[1]) < 0.03
    assert plots == 2


@pytest.mark.long
def test_bayesian_regression():
    text, plots = run("bayesian_regression.ipynb")
    assert float(re.search(r"exact posterior: (\S+)", text)[1]) == pytest.approx(0, abs=0.01)
    assert plots == 3

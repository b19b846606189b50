"""Programs written for `transformers` give the same results under the launcher. These download about 0.8 GB."""

from pathlib import Path

import pytest
import torch

import clorch
from tests.oracle import assert_matches
from tests.processes import run_clorch, run_python

PROGRAMS = Path(__file__).parent / "programs"


# Adam's first steps magnify the rounding of small gradients.
@pytest.mark.parametrize(("name", "tolerance"), [("families", 1e-5), ("features", 1e-5), ("language_model", 1e-4)])
def test_results_are_pytorchs(name, tolerance, tmp_path):
    run_python(PROGRAMS / f"{name}.py", tmp_path / "theirs.pt")
    run_clorch(PROGRAMS / f"{name}.py", tmp_path / "ours.pt")
    assert_matches(clorch.load(tmp_path / "ours.pt"), torch.load(tmp_path / "theirs.pt"), tolerance=tolerance)

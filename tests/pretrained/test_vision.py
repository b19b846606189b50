"""DETR and timm's ResNet-18 give the outputs that they give on PyTorch. This downloads about 0.3 GB.

timm needs torchvision, which cannot be imported beside a CPU-only PyTorch. So the outputs were recorded, by
`python programs/vision.py vision_outputs.json` with PyTorch 2.13 and torchvision 0.28.
"""

import json
from pathlib import Path

import numpy as np

from tests.processes import run_clorch

HERE = Path(__file__).parent
TOLERANCE = 1e-3


def test_outputs_are_pytorchs(tmp_path):
    run_clorch(HERE / "programs/vision.py", tmp_path / "ours.json")
    ours, theirs = (json.loads(path.read_text()) for path in (tmp_path / "ours.json", HERE / "vision_outputs.json"))
    assert list(ours) == list(theirs)
    for name, expected in theirs.items():
        print(f"\n{name}: the largest error is {np.abs(np.subtract(ours[name], expected)).max():.1e}")
        np.testing.assert_allclose(ours[name], expected, rtol=0, atol=TOLERANCE, err_msg=name)

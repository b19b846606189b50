"""Models from `transformers`, with random weights, pass ONNX's checker and give their results under onnxruntime."""

from pathlib import Path

import pytest

from tests.processes import run_clorch


@pytest.mark.parametrize("name", ["vit", "bert", "gpt2", "whisper"])
def test_exported_models_agree(name):
    run_clorch(Path(__file__).parent / "programs/onnx_models.py", name)

"""What torchvision 0.28 gave for the cases. To record again, run this module where `import torchvision` works."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

from tests.vision.models import model_cases, op_cases

RECORDING = Path(__file__).with_name("torchvision_0_28.json")
TOLERANCE = 1e-5


def _hashed(content):
    return hashlib.sha256(content).hexdigest()[:12]


def digest(lib, result):
    """A hash for text and for integers. For floats, a randomly weighted sum and the norm, which bounds its rounding."""
    if isinstance(result, str):
        return [[_hashed(result.encode())]]
    if isinstance(result, dict):
        return [[" ".join(result)], *digest(lib, list(result.values()))]
    if not isinstance(result, lib.Tensor):
        return [entry for each in result for entry in digest(lib, each)]
    kind = f"{str(result.dtype).removeprefix('torch.')}{list(result.shape)}{'g' * result.requires_grad}"
    values = np.nan_to_num(result.detach().double().numpy().ravel(), nan=9)
    if not result.is_floating_point():
        return [[f"{kind} {_hashed(values.tobytes())}"]]
    total = values @ np.random.default_rng(1).uniform(-1, 1, values.size)
    return [[kind, float(f"{total:.8g}"), float(f"{np.linalg.norm(values):.2g}")]]


def assert_recorded(lib, result, name):
    ours, theirs = digest(lib, result), json.loads(RECORDING.read_text())[name]
    assert [entry[0] for entry in ours] == [entry[0] for entry in theirs]
    for number, (found, expected) in enumerate(zip(ours, theirs, strict=True)):
        if len(expected) > 1:
            assert found[1] == pytest.approx(expected[1], rel=0, abs=TOLERANCE * expected[2]), f"result {number}"


if __name__ == "__main__":
    import torch
    from torchvision import models, ops

    names = models.list_models(include=model_cases.FAMILIES.split())
    recorded = {name: digest(torch, model_cases.structure(torch, models, name)) for name in names}
    for cases, package in (op_cases.CASES, ops), (model_cases.CASES, models):
        recorded |= {name: digest(torch, case(torch, package)) for name, case in cases.items()}
    lines = (f"{json.dumps(name)}: {json.dumps(entries, separators=',:')}" for name, entries in recorded.items())
    RECORDING.write_text("{\n" + ",\n".join(lines) + "\n}\n")

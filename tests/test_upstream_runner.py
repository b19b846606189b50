"""The runner of PyTorch's own tests, on a small file in their style."""

import json
import os
import subprocess
import sys

from tests.processes import ROOT

FILE = """
import os
import torch
from torch.testing._internal.common_device_type import dtypes, instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase, skipIfRocm
from torch._C import _no_library_has_this

IS_OURS = hasattr(torch, "executor")

class TestKinds(TestCase):
    @skipIfRocm
    @dtypes(torch.float32, torch.int64)
    def test_passes(self, device, dtype):
        self.assertEqual(torch.ones(2, dtype=dtype, device=device).cumsum(0), [1, 2])

    def test_crashes(self, device):
        IS_OURS and os._exit(3)

    def test_differs(self, device):
        self.assertEqual(torch.tensor([1.0]), torch.tensor([1.0 + 1e-4 * IS_OURS]))

    def test_fails_under_pytorch(self, device):
        self.assertTrue(IS_OURS)

    def test_private(self, device):
        IS_OURS and _no_library_has_this()

    def test_other_words(self, device):
        with self.assertRaisesRegex(RuntimeError, "theirs"):
            raise RuntimeError("ours" if IS_OURS else "theirs")

    def test_other_type(self, device):
        with self.assertRaisesRegex(RuntimeError, "theirs"):
            raise (ValueError if IS_OURS else RuntimeError)("theirs")

instantiate_device_type_tests(TestKinds, globals())
"""


def test_each_kind_of_outcome(tmp_path):
    (tmp_path / "test_kinds.py").write_text(FILE)
    command = [sys.executable, "-m", "conformance.upstream", tmp_path, "test_kinds.py", "--json", tmp_path / "verdicts"]
    environment = os.environ | {"CLORCH_CONFORMANCE_DIR": str(tmp_path / "cache")}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 1 and "| test_kinds | 7 | 1 | 1 | 2 | 3 | 40.0% |" in result.stdout, result.stderr
    verdicts = json.loads((tmp_path / "verdicts").read_text())["test_kinds"]
    assert {name.removeprefix("TestKindsCPU.test_"): verdict["kind"] for name, verdict in verdicts.items()} == {
        "crashes_cpu": "unlisted",
        "differs_cpu": "unlisted",
        "other_type_cpu": "unlisted",
        "other_words_cpu": "wording",
        "passes_cpu_float32": "passed",
        "passes_cpu_int64": "passed",
        "private_cpu": "private",
    }

"""The survey in conformance/libraries/, on a made-up library."""

import ast
import json
import sys

import pytest

from conformance.libraries import mentions, packages, table
from conformance.libraries.__main__ import main
from conformance.libraries.packages import Library
from tests.processes import ROOT

FILES = {
    "made_up-1.0.dist-info/METADATA": "Name: made-up\nVersion: 1.0",
    "made_up/__init__.py": "import torch\ndef later(): torch._C.Graph(), torch.ones(1).shape, torch.nowhere",
    "made_up/a_crash.py": "import os, torch\nif 'clorch' in torch.__version__: os._exit(3)",
    "made_up/broken_everywhere.py": "import not_installed",
    "made_up/lacking.py": "from torch import cudnn_convolution",
    "made_up/script.py": "def main(): pass\nmain()",
    "made_up/__main__.py": "",
}


def test_names_are_found_through_any_import():
    source = """if True:
        import torch.nn.functional as F, torchvision.ops, numpy
        from torch import nn as layers
        from torch.linalg import *
        from .torch import local
        def f(x): return layers.utils.rnn.pad_sequence(F.relu(x).shape), torchvision.ops.nms, numpy.torch, local.a"""
    expected = """torch.nn.functional torch.nn.functional.relu torch.nn torch.nn.utils.rnn.pad_sequence torch.linalg
        torchvision.ops torchvision.ops.nms"""
    assert mentions.names_in(ast.parse(source)) == set(expected.split())


def test_there_are_fifty_libraries_and_no_job_without_one():
    listed = packages.libraries().values()
    assert len(listed) == 50
    assert set((ROOT / "conformance/libraries/jobs").glob("*_job.py")) <= {library.job for library in listed}


def test_the_table_replaces_only_what_is_between_the_marks(tmp_path):
    (page := tmp_path / "page.md").write_text("Above\n<!-- survey -->\nold\n<!-- end of survey -->\nBelow")
    job = {"fault": "result['loss']: 1, and PyTorch has 2", "ran": True, "seconds": {"clorch": 3, "PyTorch": 2}}
    record = {"version": "1.0", "counted": ["a", "b"], "not_imported": {"b": "error"}, "job": job}
    table.write([(Library("made-up", "Audio", "1.0", []), record)], page)
    lines = page.read_text().splitlines()
    assert (lines[0], lines[-1]) == ("Above", "Below") and "old" not in lines
    assert "0 of 1 libraries import whole: 1 of 2 modules. 0 of 1 jobs match." in lines
    assert "| made-up | Audio | 1.0 | 1 of 2 |  | differs | 1.50 |  |" in lines


@pytest.mark.long
def test_a_survey_counts_only_what_pytorch_does(tmp_path, monkeypatch, capsys):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{ROOT}")
    monkeypatch.setattr(packages, "libraries", lambda: {"made-up": Library("made-up", "Audio", "1.0", ["made_up"])})
    arguments = ["--reference", sys.executable, "--results", str(tmp_path / "results.json")]
    assert main(arguments) == 1
    record = json.loads((tmp_path / "results.json").read_text())["made-up"]
    assert record["counted"] == ["made_up", "made_up.a_crash", "made_up.lacking"]
    assert list(record["not_imported"]) == record["counted"][1:]
    assert (record["names"]["refuses"], record["names"]["missing"]) == (
        ["torch._C.Graph"],
        ["torch.cudnn_convolution"],
    )

    (tmp_path / "made_up/lacking.py").write_text("")
    main([*arguments, "--parts", "imports", "--failures"])
    assert "2 of 3 modules" in capsys.readouterr().out

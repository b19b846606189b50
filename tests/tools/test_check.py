"""`clorch check` reports what will fail, and nothing else. A line's comment says what is expected on it."""

import codecs
import json
import os
import re
import textwrap

import pytest

import clorch
from clorch._tools.check import catalog
from clorch._tools.check.command import main
from tests.processes import run_python

PROGRAMS = {
    "aliases": """
        import torch, torch.nn.functional as F, torchvision as tv, clorch as ours
        from torch import nn as layers
        from torch.nn import Linear, Absent  # error torch.nn.Absent
        from torch.absent.deeper import a, b  # error torch.absent.deeper
        import torch.ones  # error torch.ones
        import torch._tools.launcher.shim.torch  # error torch._tools.launcher.shim.torch
        hasattr(torch, ""), hasattr(torch, "\\0"), find_spec("torch..")
        from . import optim
        from torch.linalg import *
        other = layers.utils
        F.relu, F.absent  # error torch.nn.functional.absent
        other.absent.more()  # error torch.nn.utils.absent.more
        tv.models.resnet18, tv.models.absent  # error torchvision.models.absent
        ours.absent  # error torch.absent
        getattr(layers, "absent")  # error torch.nn.absent
        svd.absent  # error torch.linalg.svd.absent
        f"{torch.absent}"  # error torch.absent
        torch.absent.flag = True  # error torch.absent
        torch.ops.mine.op  # warning torch.ops.mine.op
        import torchaudio.transforms  # warning torchaudio
        Absent(), a.anything, optim.absent, torch.version.cuda.split("."), torch.utils.data.DataLoader
        torch.patched = 1
        torch.patched
        torch.absent  # clorch: ignore
    """,
    "scopes": """
        def early():
            return nn.absent  # error torch.nn.absent
        from torch import nn
        def parameter(nn, default=nn.absent):  # error torch.nn.absent
            return nn.absent
        def local():
            print(nn.absent)
            for nn in []: pass
        def lazily():
            global F
            import torch.nn.functional as F
        def later():
            F.absent  # error torch.nn.functional.absent
        class Holder:
            nn = None
            nn.absent
            def method(self):
                return lambda: nn.absent  # error torch.nn.absent
        [nn.absent for nn in nn.absent]  # error torch.nn.absent
        def rebound():
            from torch import optim
            optim.absent  # error torch.optim.absent
            optim = optim.SGD([])
            optim.absent
            match optim:
                case nn.Absent(): pass  # error torch.nn.Absent
    """,
    "guards": """
        import contextlib, typing, torch
        try:
            from torch.absent import thing  # guarded torch.absent
            HAS = True
            def called_later(): torch.absent  # error torch.absent
        except ImportError:
            HAS = False
            torch.fallback  # error torch.fallback
        if HAS: torch.absent.thing  # guarded torch.absent.thing
        try: torch.absent  # guarded torch.absent
        except ImportError: pass
        try: torch.absent  # error torch.absent
        except KeyError: pass
        try: torch.package.PackageExporter()  # guarded torch.package.PackageExporter
        except ImportError: pass
        try: torch.absent  # error torch.absent
        except Exception: raise
        try: torch.absent  # guarded torch.absent
        except (KeyError, AttributeError): pass
        try: from torch.amp import autocast
        except ImportError: from torch.older import autocast  # guarded torch.older
        with contextlib.suppress(AttributeError): torch.absent  # guarded torch.absent
        if hasattr(torch, "absent"): torch.absent  # guarded torch.absent
        else: torch.fallback  # error torch.fallback
        if hasattr(torch, "ones"): torch.absent  # error torch.absent
        hasattr(torch, "absent") and torch.absent()  # guarded torch.absent
        getattr(torch, "absent", None)
        if typing.TYPE_CHECKING: torch.absent  # guarded torch.absent
        if torch.__version__ < "1.10": torch.older  # guarded torch.older
        if parse(torch.__version__) >= parse("2.2"): torch.newer  # error torch.newer
        if torch.__version__ < (2, 9, 1): torch.older  # guarded torch.older
        if torch.__version__ >= (2, 9): torch.newer  # error torch.newer
        if parse(torch.__version__) >= parse("2.2.0.dev1").release: torch.newer  # error torch.newer
        if torch.__version__ >= "nightly": torch.newer  # guarded torch.newer
        torch.device("mps") if torch.backends.mps.is_available() else None  # guarded torch.device
        if is_npu_available(): torch.npu.empty_cache()  # warning torch.npu.empty_cache
        verbose = False
        if verbose: torch.absent  # error torch.absent
        class Model:
            def __init__(self):
                self.fast = hasattr(torch, "absent")
            def forward(self, x):
                if hasattr(x, "int_repr"): x.int_repr()  # guarded torch.Tensor.int_repr
                if x.is_quantized: x.q_zero_point()  # guarded torch.Tensor.q_zero_point
                if not self.fast:
                    return x
                return torch.absent(x)  # guarded torch.absent
    """,
    "tensors": """
        import numpy, torch
        x = torch.zeros(3)
        (x[0] + 1).exp().qscheme()  # error torch.Tensor.qscheme
        x.T.to_mkldnn()  # error torch.Tensor.to_mkldnn
        x.to_sparse().coalesce().values(), torch.hspmm(x.to_sparse(), x)
        x.max(0).values, torch.topk(x, 1).indices, x.tolist().index(0), x.added_by_a_subclass
        {}.values(), numpy.linalg.solve(x, x), frame.coalesce(1)
        unknown.int_repr()  # warning torch.Tensor.int_repr
        def typed(given: torch.Tensor, *rest: torch.Tensor):
            given.q_zero_point()  # error torch.Tensor.q_zero_point
            rest.index(given)
        torch.nested.nested_tensor([x])  # error torch.nested.nested_tensor
        x.to(torch.uint4)  # note torch.uint4
    """,
    "arguments": """
        import torch
        x, kind = torch.ones(2), "mps"
        torch.use_deterministic_algorithms(mode=False), torch.sum(x, axis=0, out=x), torch.nn.Linear(1, 1, **options)
        torch.device(type=kind)  # error torch.device
        torch.use_deterministic_algorithms(True)  # note torch.use_deterministic_algorithms
        torch.use_deterministic_algorithms(*flags, True)
        torch.nn.Linear(1, 1, absent=True)  # error torch.nn.Linear
        torch.lobpcg(x, tracker=something)  # warning torch.lobpcg
        torch.lobpcg(x, tracker=None)
        model.to("mps")  # warning torch.device
        torch.ones(1, device="mps")  # error torch.device
        torch.ones(1, device="cuda"), torch.device("cpu")
        torch.jit.load("model.pt")  # error torch.jit.load
        isinstance(x, torch.SymInt)
        torch.SymInt(x)  # error torch.SymInt
        @torch.fx.annotate.annotate  # error torch.fx.annotate.annotate
        class Traced(torch.package.PackageImporter): pass
    """,
    "annotations": """
        import torch
        def evaluated(x: torch.Absent, y: "torch.Absent"):  # error torch.Absent
            z: torch.Absent = 1
    """,
    "postponed annotations": """
        from __future__ import annotations
        import torch
        def f(x: torch.Absent): pass
    """,
    "no PyTorch": "matrix.int_repr(), model.to('mps')",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def check(capsys):
    def run(*arguments):
        status = main(["--json", *arguments])
        return status, json.loads(capsys.readouterr().out)

    return run


def picked(items, *keys):
    return [tuple(item[key] for key in keys) for item in items]


def notebook(*cells):
    kinds = ["markdown" if cell.startswith("Prose") else "code" for cell in cells]
    listed = [{"cell_type": kind, "source": cell.splitlines(True)} for kind, cell in zip(kinds, cells, strict=True)]
    return json.dumps({"cells": listed, "metadata": {}, "nbformat": 4})


@pytest.mark.parametrize("subject", PROGRAMS)
def test_findings(check, folder, subject):
    text = textwrap.dedent(PROGRAMS[subject])
    (folder / "a.py").write_text(text)
    marks = [re.search(r"# (error|warning|note|guarded) (\S+)$", line) for line in text.splitlines()]
    expected = [(number, *mark.groups()) for number, mark in enumerate(marks, 1) if mark]
    status, report = check("a.py")
    assert picked(report["findings"], "line", "level", "name") == expected
    assert status == any(level == "error" for _, level, _ in expected)


def test_the_installed_clorch_decides_what_exists(check, folder, monkeypatch):
    (folder / "a.py").write_text("import torch\ntorch.brand_new")
    assert check("a.py")[0] == 1
    monkeypatch.setattr(clorch, "brand_new", 1, raising=False)
    catalog.look_up.cache_clear()
    assert check("a.py")[0] == 0
    catalog.look_up.cache_clear()


def test_the_text_report_and_exit_status(capsys, folder):
    (folder / "a.py").write_text("import torch\nπ = torch.jit.script\nhasattr(torch, 'x') and torch.x\n", "utf-8")
    assert (main(["a.py"]), main(["a.py", "--strict", "--all"])) == (0, 1)
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "a.py:2:5: note: torch.jit.script behaves differently"
    assert lines[1].startswith("    The result runs as Python")
    assert lines[2] == "Checked 1 file: 0 errors, 0 warnings, 1 note, 1 guarded (--all lists them)."
    assert lines[5] == "a.py:3:25: guarded: torch.x is missing"


def test_a_notebook(check, folder):
    cells = [
        "Prose about torch.absent",
        "%matplotlib inline\n!pip install \\\n  torch\nimport torch as t\nfiles = !ls\nt.ones?\nt.first",
        "%%time\nfor _ in range(2):\n    !echo it's\n    %time t.second",
        "%%bash\nt.not_python (",
        "def broken(:",
        "pip install torch",
        "await t.third(7\n% 2)",
    ]
    (folder / "a.ipynb").write_text(notebook(*cells))
    status, report = check(".")
    found = picked(report["findings"], "cell", "line", "name")
    assert found == [(2, 7, "torch.first"), (3, 4, "torch.second"), (7, 1, "torch.third")]
    assert (status, picked(report["unreadable"], "path", "cell", "line")) == (2, [("a.ipynb", 5, 1)])


def test_folders(check, folder):
    for name in ("src/a.py", "src/deep/b.py", "src/c.txt", ".git/d.py", "env/lib/e.py", "old/f.py", "src/test_g.py"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("import torch.absent")
    (folder / "env/pyvenv.cfg").touch()
    (folder / "src/deep/loop").symlink_to(folder)
    (folder / "src/same.py").symlink_to("a.py")
    _, report = check(".", "--exclude", "old/", "--exclude", "test_*", "src/a.py")
    assert picked(report["findings"], "path") == [("src/a.py",), ("src/deep/b.py",)]
    assert (report["format"], report["files"]) == (1, 2)


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + "# é\r\n'é'; import torch.absent\r\n".encode(),
        "# coding: latin-1\r'é'; import torch.absent".encode("latin-1"),
        "'\\d \x0c \u2028'\n'é'; import torch.absent".encode(),
        ("x = " + "1 + " * 900 + "1\n'é'; import torch.absent").encode(),
    ],
    ids=["windows", "declared", "odd characters", "long sum"],
)
def test_whatever_python_runs_is_read(check, folder, content):
    (folder / "a.py").write_bytes(content)
    assert picked(check("a.py")[1]["findings"], "line", "column") == [(2, 13)]


@pytest.mark.parametrize(
    ("name", "make", "reason"),
    [
        ("a.py", lambda path: None, "No such file"),
        ("a.py", lambda path: path.symlink_to(path), "symbolic links"),
        ("a.py", os.mkfifo, "not a regular file"),
        ("a", lambda path: path.mkdir(), "no Python file"),
        ("a.py", lambda path: path.write_text("print 'old'"), "not valid in Python 3"),
        ("a.py", lambda path: path.write_text("'é'", "utf-16"), "UTF-16.*Save it as UTF-8"),
        ("a.py", lambda path: path.write_text("\n\n'é'", "latin-1"), "Save it as UTF-8"),
        ("a.py", lambda path: path.write_text("# coding: hex"), "Save it as UTF-8"),
        ("a.py", lambda path: path.write_text("#" * (2**21 + 1)), "limit of 2 MiB"),
        ("a.py", lambda path: path.write_text("-" * 100_000 + "1"), "too deeply|too complex"),
        ("a.ipynb", lambda path: path.write_text("[" * 100_000), "not a notebook"),
        ("a.ipynb", lambda path: path.write_text('{"worksheets": []}'), "format 4"),
        ("a.ipynb", lambda path: path.write_text(notebook("#" * (2**21 + 1))), "limit of 2 MiB"),
    ],
)
def test_a_file_that_cannot_be_read_does_not_stop_the_others(check, folder, name, make, reason):
    make(folder / name)
    (folder / "good.py").write_text("import torch.absent")
    status, report = check(name, "good.py")
    assert (status, len(report["findings"])) == (2, 1)
    assert [problem["path"] for problem in report["unreadable"]] == [name]
    assert re.search(reason, report["unreadable"][0]["reason"])


def test_it_imports_neither_the_program_nor_pytorch(folder):
    for name in ("check", "torch.py", "PIL.py", "train.py"):
        (folder / name).write_text("import torchvision.io, torch\nopen('ran', 'w')\ntorch.absent")
    finished = run_python("-m", "clorch", "check", "train.py", check=False)
    assert (finished.returncode, finished.stderr) == (1, "")
    assert finished.stdout.startswith("train.py:3:1: error: torch.absent is missing")
    assert not (folder / "ran").exists()

"""`clorch activate` and `clorch deactivate`, in virtual environments that have clorch's dependencies and no PyTorch."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.processes import ROOT

PACKAGES = f"lib/python{sysconfig.get_python_version()}/site-packages"


@pytest.fixture(scope="module")
def dependencies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dependencies")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("torch", "functorch")):
            (folder / entry.name).symlink_to(entry)
    return folder


class Environment:
    def __init__(self, root, dependencies):
        venv.create(root, symlinks=True)
        self.root, self.packages = root, root / PACKAGES
        (self.packages / "dependencies.pth").write_text(f"{ROOT}\n{dependencies}\n")

    def run(self, program, *arguments, status=0):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [self.root / "bin" / program, *arguments]
        done = subprocess.run(command, env=variables, cwd=self.root.parent, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    def clorch(self, *arguments, status=0):
        return self.run("python", "-m", "clorch", *arguments, status=status)

    def contents(self):
        return {path: path.is_file() and path.read_bytes() for path in self.root.rglob("*") if not path.is_symlink()}


@pytest.fixture
def environment(tmp_path, dependencies):
    return Environment(tmp_path / "my environment", dependencies)


def test_python_gets_clorch_until_it_is_undone_exactly(environment):
    before = environment.contents()
    environment.clorch("activate")
    active = environment.contents()
    environment.clorch("activate")
    assert environment.contents() == active
    script = """
from torchvision.transforms import Normalize
import importlib.metadata, os, torch, clorch
print(torch is clorch, torch.__name__, Normalize(0, 2)(torch.ones(1, 1, 1)).item(), "PYTHONPATH" in os.environ)
print(importlib.metadata.version("torch") == torch.__version__)
"""
    assert environment.run("python", "-c", script) == "True torch 0.5 False\nTrue\n"
    assert "--nproc" in environment.run("torchrun", "--help")
    assert "activated" in environment.clorch("compare", __file__, status=2)
    assert "no longer" in environment.clorch("deactivate")
    assert environment.contents() == before


@pytest.mark.parametrize(
    "path", ["torch/__init__.py", "torchvision.py", "torch-2.13.0.dist-info/METADATA", "../../../bin/torchrun"]
)
def test_what_is_not_clorchs_is_left_alone(environment, path):
    (environment.packages / path).parent.mkdir(exist_ok=True)
    (environment.packages / path).write_text("Name: torch")
    before = environment.contents()
    assert "cannot activate" in environment.clorch("activate", status=1)
    assert "not active" in environment.clorch("deactivate")
    assert environment.contents() == before


def test_it_refuses_outside_a_virtual_environment(monkeypatch, capsys):
    from clorch._tools.launcher.activation import activate

    monkeypatch.setattr(sys, "base_prefix", sys.prefix)
    assert activate([]) == 1
    assert "not in a virtual environment" in capsys.readouterr().err


def test_a_failure_midway_changes_nothing(environment):
    (environment.packages / "torchvision").write_text("in the way of the folder")
    before = environment.contents()
    assert "cannot activate" in environment.clorch("activate", status=1)
    assert environment.contents() == before


@pytest.mark.long
def test_pip_pytest_and_torchrun_work(environment, tmp_path):
    wheel = tmp_path / "library-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("library.py", "import torch\ndef test_it(): assert 'clorch' in torch.__version__")
        requirements = "Requires-Dist: torch==2.13.0\nRequires-Dist: torchvision>=0.20\n"
        files.writestr(
            "library-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: library\nVersion: 1\n{requirements}"
        )
        files.writestr("library-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        files.writestr("library-1.dist-info/RECORD", "")
    environment.clorch("activate")
    assert "Successfully installed library-1\n" in environment.run(
        "python", "-m", "pip", "install", "--no-index", wheel
    )
    assert "1 passed" in environment.run("python", "-m", "pytest", environment.packages / "library.py")
    (tmp_path / "ranks.py").write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo'); x = torch.ones(1); dist.all_reduce(x); print('sum', x.item())"
    )
    assert environment.run("torchrun", "--standalone", "--nproc-per-node=2", "ranks.py").count("sum 2.0") == 2
    environment.run("python", "-m", "pip", "uninstall", "--yes", "torch", "torchvision")
    assert "not active" in environment.clorch("deactivate")
    assert not (environment.root / "bin/torchrun").exists()

"""What `nox --session release` has built into dist/ is whole, and each way of installing runs the example."""

import email
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

from tests.processes import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
STEM = f"clorch-{PROJECT['version']}"
(WHEEL,), SDIST = ROOT.glob(f"dist/{STEM}-*.whl"), ROOT / f"dist/{STEM}.tar.gz"
FOR_EXAMPLES = PROJECT["optional-dependencies"]["examples"]

INSPECTION = """
import importlib.util, sys, clorch
assert clorch.__file__.startswith(sys.prefix), clorch.__file__
assert importlib.util.find_spec("torch") is None
assert len(clorch.datasets.load("iris")) == 150
print(clorch.version.clorch)
"""


def output_of(*command, cwd, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | settings
    environment["CLORCH_CACHE_DIR"] = str(cwd / "programs")
    finished = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def tracked(folder):
    return set(output_of("git", "ls-files", folder, cwd=ROOT).splitlines())


def test_the_wheel_holds_the_package_and_nothing_else():
    with zipfile.ZipFile(WHEEL) as wheel:
        names = set(wheel.namelist())
    sources = tracked("clorch")
    extensions = {name.removesuffix(".pxd") + EXTENSION_SUFFIXES[0] for name in sources if name.endswith(".pxd")}
    variants = {"x86_64": ["avx512", "avx2"], "aarch64": ["neon"]}.get(platform.machine(), [])
    extensions |= {f"clorch/_runtime/loops/_{variant}{EXTENSION_SUFFIXES[0]}" for variant in variants}
    assert {name for name in names if not name.startswith(f"{STEM}.dist-info/")} == sources | extensions
    assert names >= {
        "clorch/py.typed",
        "clorch/__init__.pyi",
        "clorch/_core/tensor/base.pyi",
        "clorch/_tools/launcher/shim/torch/__init__.py",
        "clorch/datasets/_data/digits.csv",
        "clorch/vision/models/imagenet_classes.txt",
        f"{STEM}.dist-info/licenses/LICENSE",
        f"{STEM}.dist-info/licenses/clorch/datasets/_data/NOTICE",
    }


def test_the_sdist_holds_the_repository_and_nothing_else():
    with tarfile.open(SDIST) as sdist:
        assert {name.removeprefix(f"{STEM}/") for name in sdist.getnames()} == tracked(".") | {"PKG-INFO"}


def test_metadata():
    with zipfile.ZipFile(WHEEL) as wheel:
        metadata = email.message_from_string(wheel.read(f"{STEM}.dist-info/METADATA").decode())
    assert (metadata["License-Expression"], metadata["Requires-Python"]) == ("Apache-2.0", ">=3.11")
    assert metadata.get_payload().strip() == (ROOT / "README.md").read_text("utf-8").strip()
    required = {re.match(r"[\w-]+", line)[0] for line in metadata.get_all("Requires-Dist") if "extra ==" not in line}
    assert "jax" in required and "torch" not in required


@pytest.mark.parametrize(
    ("source", "settings", "recorder"),
    [
        (WHEEL, {}, "compiled"),
        (SDIST, {}, "compiled"),
        (f"git+{ROOT.as_uri()}", {}, "compiled"),
        (SDIST, {"CC": "no-such-compiler"}, "uncompiled"),
    ],
    ids=["wheel", "sdist", "git", "no compiler"],
)
def test_the_example_runs_in_a_new_environment(source, settings, recorder, tmp_path):
    environment = tmp_path / "environment"
    python = environment / "bin/python"
    output_of(sys.executable, "-m", "venv", environment, cwd=tmp_path)
    output_of(python, "-m", "pip", "install", "--no-compile", source, *FOR_EXAMPLES, cwd=tmp_path, **settings)
    shutil.copy(ROOT / "examples/digits.py", tmp_path)

    assert output_of(python, "-c", INSPECTION, cwd=tmp_path).strip() == PROJECT["version"]
    info = output_of(environment / "bin/clorch", "info", cwd=tmp_path)
    assert PROJECT["version"] in info and f"recorder  {recorder}" in info
    printed = output_of(python, "-m", "clorch", "digits.py", cwd=tmp_path)
    assert float(re.search(r"held-out digits: ([\d.]+)%", printed)[1]) > 95
    shutil.rmtree(environment)  # It is hundreds of megabytes, and pytest would keep it.

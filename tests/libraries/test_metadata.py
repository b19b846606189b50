"""Libraries ask the package metadata whether PyTorch is there, and which."""

import importlib.metadata

import clorch
from tests.processes import run_python

ASK = """
import importlib.metadata as metadata, importlib.util
for name in ("torch", "torchvision"):
    print(metadata.version(name), name in metadata.packages_distributions()[name], bool(importlib.util.find_spec(name)))
"""
SCRIPT = f"""
import importlib.metadata, subprocess, sys, clorch
print(importlib.metadata.version("torch"))
clorch.install()
exec({ASK!r})
# Without site-packages, and without importing torch.
print(subprocess.check_output([sys.executable, "-S", "-c", {ASK!r}], text=True), end="")
"""


def test_the_metadata_is_clorchs_once_it_is_installed_and_in_child_processes():
    answers = [f"{clorch.__version__} True True", f"{clorch.vision.__version__} True True"]
    pytorchs = importlib.metadata.version("torch")
    assert "clorch" not in pytorchs
    assert run_python("-c", SCRIPT).stdout.splitlines() == [pytorchs, *answers, *answers]

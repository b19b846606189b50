"""Where clorch stands in for PyTorch, code that asks what a thing is called hears what it would there."""

import json
import pickle
import subprocess
import sys

import pytest
import torch

import clorch
from tests.processes import run_clorch, run_python

ASK = """
import json, sys, torch
from torch import nn

x, layer = torch.ones(3, requires_grad=True), nn.Linear(1, 1)
optimizer = torch.optim.AdamW(layer.parameters())
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x))
values = [
    x, x.dtype, x.device, x.shape, x.layout, x.max(0), x.to_sparse(), x.untyped_storage(), x.register_hook(id),
    layer, layer.weight, layer.load_state_dict(layer.state_dict()), nn.MultiheadAttention(2, 1), nn.LSTMCell(1, 1),
    optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1), loader, loader.dataset, iter(loader), torch.no_grad(),
    torch.distributions.Normal(0, 1), torch.distributions.ExpTransform(), torch.__version__, torch.ops.aten.add,
    torch.linalg.slogdet(torch.eye(1)), torch.OutOfMemoryError(), (x * 2).grad_fn,
]
functions = [torch.cat, nn.functional.cross_entropy, torch.save, nn.init.zeros_, torch.autograd.grad, torch.sym_max]
modules = [torch, nn, nn.functional, torch.optim, torch.optim.lr_scheduler, torch.utils.data, torch.distributions]
print(json.dumps({
    "types": [type(each).__module__ for each in values],
    "functions": [each.__module__ for each in functions],
    "modules": [each.__name__ for each in modules],
    "typename": torch.typename(layer),
    "sizes": [sys.getsizeof(torch.ones(size).untyped_storage()) for size in (0, 1000)],
    "text": [repr(layer.bias.detach().zero_()), repr(layer.bias), torch.FloatStorage(1).type(), repr(type(x))],
    "expanded": torch.distributions.Normal(0, 1).expand([2]).loc.shape,
}))
"""
RENAMED = """
import importlib, pickle, pkgutil, sys, torch, torchvision, clorch
from clorch._runtime.system import naming
from clorch.serialization._names import saved_name

for found in pkgutil.walk_packages(clorch.__path__, "clorch."):
    if "._" not in found.name:
        importlib.import_module(found.name)
assert torchvision.__name__ == "torchvision" and torchvision.transforms.Compose.__module__.startswith("torchvision.")
assert clorch.checkpoint.Checkpointer.__module__ == "clorch.checkpoint"
for defined_in, item in list(naming._definitions.values()):
    name = item.__qualname__
    if getattr(sys.modules[defined_in], name, None) is item and name != "SparseTensor":
        assert pickle.loads(pickle.dumps(item)) is item, item
        print(*saved_name(defined_in, name), item.__module__, name)
"""


def test_names_and_sizes_are_pytorchs(capsys):
    exec(ASK, {})
    assert json.loads(run_clorch("-c", ASK).stdout) == json.loads(capsys.readouterr().out)


@pytest.mark.long
def test_what_is_renamed_pickles_and_is_found_by_pytorch_wherever_its_saved_name_is():
    def find(module, name):
        try:
            return pickle.loads(f"c{module}\n{name}\n.".encode())
        except (ImportError, AttributeError):
            return None

    rows = [line.split() for line in run_clorch("-c", RENAMED).stdout.splitlines()]
    known = [(row, find(*row[:2])) for row in rows if row[0].partition(".")[0] == "torch"]
    assert sum(found is not None for _, found in known) > 1000
    assert [row for row, found in known if found is not None and find(*row[2:]) is None] == []


def test_a_plain_import_renames_nothing():
    assert (clorch.__name__, clorch.nn.Linear.__module__) == ("clorch", "clorch.nn.modules.linear")


def test_files_saved_under_the_launcher_load_without_it_and_in_pytorch(tmp_path):
    script = """
import sys, torch, torchvision
layer = torch.nn.TransformerEncoderLayer(2, 1, 2, activation="gelu")
torch.save(layer, sys.argv[1] + "/layer.pt")
torch.save(torchvision.transforms.Normalize(0, 2), sys.argv[1] + "/transform.pt")
with torch.serialization.safe_globals([torchvision.transforms.Normalize]):
    assert torch.load(sys.argv[1] + "/transform.pt").std == 2
"""
    run_clorch("-c", script, tmp_path)
    for lib in (clorch, torch):
        layer = lib.load(tmp_path / "layer.pt", weights_only=False)
        assert type(layer.self_attn) is lib.nn.MultiheadAttention and layer.activation is lib.nn.functional.gelu
    transform = clorch.vision.transforms.Normalize
    assert type(clorch.load(tmp_path / "transform.pt", weights_only=False)) is transform
    with clorch.serialization.safe_globals([transform]):
        assert clorch.load(tmp_path / "transform.pt").std == 2


def test_python_runs_a_module_by_pytorchs_name_in_a_child():
    script = "import subprocess, sys; subprocess.run([sys.executable, '-m', 'torch.distributed.run', '-h'], check=True)"
    assert "--nproc" in run_python("-m", "clorch", "-c", script).stdout


@pytest.mark.skipif(sys.platform != "linux", reason="It links with GNU options")
def test_a_compiled_extension_gets_an_import_error_that_names_its_library(tmp_path):
    def compile_library(path, *flags):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path, "-Wl,--no-as-needed", f"-L{tmp_path}", *flags]
        subprocess.run(command, input=b"int unused;", check=True)

    for package, needed in (("linked", "c10"), ("unrelated", "other")):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("from . import _native")
        compile_library(tmp_path / f"lib{needed}.so")
        compile_library(tmp_path / package / "_native.so", f"-l{needed}")
    (tmp_path / "ops.so").touch()
    (tmp_path / "loading.py").write_text(f"import torch; torch.ops.load_library({str(tmp_path / 'ops.so')!r})")
    script = """
for name in ("linked", "loading", "unrelated"):
    try:
        __import__(name)
    except ImportError as error:
        print(error)
"""
    linked, loading, unrelated = run_clorch(
        "-c", f"import sys; sys.path.append({str(tmp_path)!r}){script}"
    ).stdout.splitlines()
    assert linked.startswith("linked needs a compiled PyTorch extension") and "clorch cannot run" in linked
    assert loading.startswith(f"loading needs a compiled PyTorch extension, {tmp_path / 'ops.so'}")
    assert unrelated.startswith("libother.so") and "clorch" not in unrelated

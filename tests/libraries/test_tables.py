"""The modules and names that `clorch._compat` serves from its tables."""

import abc
import contextlib
import importlib
import pickle
import pkgutil
import sys
import textwrap
import typing

import pytest

import clorch
from clorch._compat import tables
from clorch._tools.check import catalog
from stubs import names
from tests.processes import run_clorch


def test_every_listed_module_and_name_loads():
    modules = {name: importlib.import_module(name) for name in tables.sections()}
    listed = [(module, name) for module in modules for name in tables.rows(module) if name != "*"]
    assert len(listed) > 5000
    assert [(module, name) for module, name in listed if not hasattr(modules[module], name)] == []


def test_nothing_that_clorch_has_is_listed_as_refused():
    """Its aliases would lead to the wrong place. `python -m stubs.names` mends that."""
    refused = {
        (module, name)
        for module in tables.sections()
        for name, row in tables.rows(module).items()
        if row.kind in ("functions", "classes", "class", "layers", "layer")
    }
    found = {(module, name): getattr(importlib.import_module(module), name) for module, name in refused}
    assert [place for place, thing in found.items() if not catalog.always_raises(thing)] == []


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
def test_every_public_module_of_pytorch_imports():
    def imports(module):
        with contextlib.suppress(Exception):
            return importlib.import_module(module)

    public = [name for name in names.module_names("torch") if "._" not in name]
    assert len(public) > 700
    assert [name for name in public if not imports(name.replace("torch", "clorch", 1)) and imports(name)] == []


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
def test_pytorch_has_every_name_that_is_provided_by_hand():
    text, pytorchs = tables.FILES[0].read_text(), pkgutil.resolve_name
    listed = [
        (section.partition("]")[0], entry.partition("=")[0])
        for section in text.split("\n[")[1:]
        for line in section.splitlines()[1:]
        for entry in ("" if line.startswith("#") else line.partition(":")[2]).split()
    ]
    listed = [(module, name) for module, name in listed if name != "*" and not name.startswith("_cuda_")]
    assert [(module, name) for module, name in listed if not hasattr(pytorchs(module), name)] == []


def test_the_tables_are_read_only_on_a_miss_and_serve_the_launcher():
    run_clorch(
        "-c",
        textwrap.dedent("""
            import sys, torch
            torch.optim.SGD(torch.nn.Linear(1, 1).parameters()), torch.utils.data.DataLoader
            assert "clorch._compat.tables" not in sys.modules
            import clorch._C, torch._C, torch._dynamo.config, torch.fx.node
            from torch.nn.parallel.replicate import replicate
            from torch.utils.mobile_optimizer import *
            assert torch._C is clorch._C is sys.modules["torch._C"] and torch.fx.Node is torch.fx.node.Node
            assert callable(optimize_for_mobile) and torch.nn.parallel.replicate is replicate
        """),
    )


@pytest.mark.parametrize(
    ("path", "home"),
    [
        ("distributions.multivariate_normal:Distribution", "distributions:Distribution"),
        ("nn.modules.conv:Parameter", "nn:Parameter"),
        ("cuda.amp.grad_scaler:GradScaler", "cuda.amp:GradScaler"),
        ("distributed._tensor:DTensor", "distributed.tensor:DTensor"),
        ("distributed.distributed_c10d:all_reduce", "distributed:all_reduce"),
        ("_C._nn:gelu", "nn.functional:gelu"),
    ],
)
def test_pytorchs_other_paths_lead_to_the_same_object(path, home):
    assert pkgutil.resolve_name(f"clorch.{path}") is pkgutil.resolve_name(f"clorch.{home}")


def test_a_refused_class_serves_for_all_but_instances():
    pipe = clorch.utils.data.IterDataPipe

    class Mine(clorch.nn.Module, pipe[int], typing.Generic[typing.AnyStr], abc.ABC):
        pass

    assert issubclass(clorch.fx.GraphModule, clorch.nn.Module) and not issubclass(pipe, clorch.nn.Module)
    assert issubclass(Mine, pipe) and not isinstance([], pipe | None)
    assert pickle.loads(pickle.dumps(pipe)) is pipe and catalog.always_raises(pipe)
    with pytest.raises(NotImplementedError, match=r"Mine.*no DataPipes"):
        Mine()
    with pytest.raises(ImportError, match=r"to_functional.*fake tensors"):
        clorch._subclasses.functional_tensor.FunctionalTensor.to_functional(None)


def test_a_star_import_brings_the_refused_models():
    found = {}
    exec("from clorch.vision.models import *", found)
    assert catalog.always_raises(found["swin_t"]) and not catalog.always_raises(found["resnet18"])


def test_enums_and_errors_are_real():
    assert clorch.utils.mobile_optimizer.LintCode(3).name == "DROPOUT"
    with pytest.raises(RuntimeError):
        raise clorch._dynamo.exc.TorchRuntimeError("raised by a library")


def test_a_function_that_a_library_might_do_without_stays_absent():
    assert not hasattr(clorch, "cudnn_convolution") and not hasattr(clorch.cuda, "memory_snapshot")


def test_settings_of_the_compiler_can_be_patched():
    config = clorch._inductor.config
    with config.patch({"triton.cudagraphs": True}), config.patch(max_autotune=True):
        assert config.triton.cudagraphs and config.max_autotune
    assert not config.triton.cudagraphs and not config.max_autotune


GUARDED = {
    "clorch.absent": "ImportError",
    "from clorch import absent": "ImportError",
    "from clorch.nn.absent import name": "ImportError",
    "import clorch.fx.absent": "ImportError",
    "clorch.nn.absent()": "ImportError",
    "class Layer: clorch.absent": "ImportError",
    "import inner": "ImportError",
    "clorch._C.Graph()": "ImportError",
    "assert not hasattr(clorch, 'absent') and getattr(clorch, 'absent', 1)": "nothing",
    "assert not hasattr(Holder(), 'value')": "nothing",
    "try: clorch.absent\n    except AttributeError: pass": "nothing",
    "with contextlib.suppress(AttributeError): clorch.absent": "nothing",
}


@pytest.mark.parametrize("statement", GUARDED)
def test_a_missing_name_does_not_escape_a_guard_for_imports(statement, tmp_path, monkeypatch):
    (tmp_path / "inner.py").write_text("import clorch\nclorch.absent")
    (tmp_path / "guarding.py").write_text(
        "import contextlib, clorch\nclass Holder: value = property(lambda self: clorch.absent)\ncaught = 'nothing'\n"
        f"try:\n    {statement}\nexcept ImportError:\n    caught = 'ImportError'\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert importlib.import_module("guarding").caught == GUARDED[statement]
    finally:
        sys.modules.pop("guarding", None)


def test_with_no_guard_it_is_an_attribute_error():
    with pytest.raises(AttributeError, match="does not provide it yet"):
        _ = clorch.absent

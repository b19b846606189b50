"""What is public stays in every later release, so no internal name may leak."""

import operator
import pkgutil

import pytest
import torch

import clorch
from clorch._tools.check import catalog

ADDITIONS = {"call_jax", "executor", "explain", "from_jax", "install", "ix", "kernel_cache", "synchronize"}
ADDITIONS |= {"memory", "release", "scope", "to_jax"}
ADDITIONS |= {"load_ipython_extension", "unload_ipython_extension"}
BATTERIES = {"checkpoint", "datasets", "llm", "vision", "zoo"}
PACKAGE_ADDITIONS = {
    "distributions": {"Logistic"},
    "nn": {"FocalLoss", "HingeLoss", "summary"},
    "optim": {"Optax"},
    "profiler": {"ErrorLog", "Timers"},
}


def public(namespace):
    return {name for name in dir(namespace) if not name.startswith("_")}


def test_top_level_adds_only_the_documented_names():
    # A module becomes an attribute only once something has imported it.
    theirs = {found.name for found in pkgutil.iter_modules(torch.__path__)}
    assert {name for name in public(clorch) - theirs if not hasattr(torch, name)} == ADDITIONS | BATTERIES


def test_tensor_adds_only_two_conversions():
    assert public(clorch.Tensor) - public(torch.Tensor) == {"jax", "to_numpy"}


@pytest.mark.parametrize(
    "package",
    [
        "accelerator",
        "autograd",
        "cpu",
        "mps",
        "profiler",
        "xpu",
        "distributions",
        "fft",
        "func",
        "linalg",
        "masked",
        "nn",
        "optim",
        "special",
    ],
)
def test_package_exports_only_pytorchs_names(package):
    added = {name for name in getattr(clorch, package).__all__ if not hasattr(getattr(torch, package), name)}
    assert added == PACKAGE_ADDITIONS.get(package, set())


def test_memory_exports_only_the_documented_names():
    assert public(clorch.memory) == {"Leak", "Usage", "live", "track"}


def test_functional_has_only_pytorchs_names():
    assert public(clorch.nn.functional) - public(torch.nn.functional) == {"focal_loss", "hinge_loss"}


def test_every_listed_name_loads():
    assert all(hasattr(clorch, name) for name in dir(clorch))


@pytest.mark.parametrize(
    ("path", "kind"),
    [("nested.nested_tensor", "nested"), ("quantize_per_tensor", "quantized"), ("Tensor.q_scale", "quantized")],
)
def test_what_stays_out_says_so_and_is_reported(path, kind):
    with pytest.raises(NotImplementedError, match=f"no {kind} tensors"):
        operator.attrgetter(path)(clorch)(clorch.ones(1))
    assert f"no {kind} tensors" in str(catalog.refusal(f"torch.{path}"))


def test_only_what_cannot_return_always_raises():
    class Unbuildable:
        def __init__(self):
            raise RuntimeError

    def unannotated():
        raise RuntimeError

    assert all(map(catalog.always_raises, (Unbuildable, unannotated, clorch.SymInt, clorch.Tensor.eig)))
    assert not any(map(catalog.always_raises, (clorch.add, clorch.Tensor, clorch.pi, clorch.optim.Optimizer.step)))


@pytest.mark.parametrize("lib", [clorch, torch], ids=lambda lib: lib.__name__)
def test_the_older_spellings_of_amp_on_the_cpu(lib):
    with pytest.warns(FutureWarning):
        block = lib.cpu.amp.autocast()
    with block:
        assert lib.ones(1, 1).mm(lib.ones(1, 1)).dtype is lib.bfloat16
    with pytest.warns(FutureWarning):
        assert lib.cpu.amp.GradScaler(4.0).scale(lib.ones(1)).item() == 4

"""The table of `clorch check` says only what is true of both libraries now."""

import ast
import pkgutil
import warnings

import pytest
import torch

import clorch
from clorch._tools.check import catalog, verdicts
from clorch._tools.check.sources import Code
from clorch._tools.check.statements import read_program
from clorch._tools.check.table import DIFFERS, MISSING, REFUSED, TABLE

RAISES = "raises"
SETUP = "x, index = torch.ones(3, requires_grad=True), torch.tensor([0])\n"
# For each entry's first name: a program whose last line shows it, with that line's value on PyTorch and on clorch.
EXAMPLES = {
    ".device": ("device = torch.device('xpu'); torch.nn.Identity().to(device).training", True, RAISES),
    ".lobpcg": ("len(torch.lobpcg(torch.eye(3), tracker=id))", 2, RAISES),
    ".profiler.profile": ("bool(torch.profiler.profile(experimental_config=config))", True, RAISES),
    ".jit.script": ("hasattr(torch.jit.trace(torch.nn.ReLU(), x), 'save')", True, False),
    ".qint8": ("torch.empty(1, dtype=torch.qint8).numel()", 1, RAISES),
    ".nn.Module.register_backward_hook": (
        "m, seen = torch.nn.GRUCell(3, 2), []\n"
        "torch.nn.Module.register_backward_hook(m, lambda m, given, out: seen.append(len(given)))\n"
        "m(x[None]).sum().backward(); seen[0]",
        2,
        3,
    ),
    ".nn.attention.bias.CausalBias": (
        "issubclass(torch.nn.attention.bias.CausalBias, torch.Tensor)",
        True,
        False,
    ),
}
# This shows only in what is compiled.
SHOWN_BELOW = {".use_deterministic_algorithms"}


def key(entry):
    return entry.names.split()[0]


def outcome(library, program):
    *statements, last = ast.parse(SETUP + program).body
    names = {"torch": library, "config": torch._C._profiler._ExperimentalConfig()}
    pkgutil.resolve_name(f"{library.__name__}.nn.attention.bias")
    with warnings.catch_warnings(action="ignore"):
        try:
            exec(compile(ast.Module(statements, []), "example", "exec"), names)
            return eval(compile(ast.Expression(last.value), "example", "eval"), names)
        except (NotImplementedError, RuntimeError, IndexError):
            return RAISES


@pytest.mark.parametrize(
    "entry", [each for each in TABLE if each.kind is not MISSING and key(each) not in SHOWN_BELOW], ids=key
)
def test_each_difference_is_real_and_is_found(entry):
    program, theirs, ours = EXAMPLES[key(entry)]
    assert (outcome(torch, program), outcome(clorch, program)) == (theirs, ours)
    assert theirs != ours and (entry.kind is DIFFERS or ours == RAISES)
    text = f"import torch\n{SETUP}{program}"
    assert entry.advice in [
        use.verdict.advice for use in read_program([Code(ast.parse(text), text.split("\n"), None)])[0]
    ]


def test_no_example_outlives_its_entry():
    assert {key(entry) for entry in TABLE if entry.kind in (REFUSED, DIFFERS)} == EXAMPLES.keys() | SHOWN_BELOW


def test_deterministic_algorithms_compile_nothing():
    before = clorch.kernel_cache.stats()
    clorch.use_deterministic_algorithms(True)
    try:
        for _ in range(8):
            clorch.ones(2, requires_grad=True).exp().sum().item()
    finally:
        clorch.use_deterministic_algorithms(False)
    after = clorch.kernel_cache.stats()
    assert after.hits + after.misses == before.hits + before.misses


def test_listed_names_and_arguments_exist():
    for entry in TABLE:
        for path in entry.paths() if entry.kind is not MISSING else ():
            assert catalog.look_up(path).found is not None, path
            assert entry.argument is None or entry.argument in catalog.signature(path).parameters, path


def test_advice_for_missing_names_is_about_pytorchs_names_that_are_still_missing():
    for entry in TABLE:
        paths = [path for path in entry.paths() if entry.kind is MISSING and path.startswith("torch.")]
        # Any operator may be asked of these two.
        paths = [path for path in paths if path not in ("torch.ops", "torch.classes")]
        beneath = [f"{path}.{name}" for path in paths for name in dir(pkgutil.resolve_name(path)) if name[0] != "_"]
        assert not paths or any(catalog.look_up(path).absent for path in paths + beneath), entry.names


def test_each_member_that_tensor_lacks_is_listed():
    lacking = [name for name in dir(torch.Tensor) if name[0] != "_" and not hasattr(clorch.Tensor, name)]
    assert lacking and [name for name in lacking if not verdicts.is_lacking(name)] == []

"""The flags for TF32 and determinism. A CPU computes the same either way, so these read what XLA is given."""

import re
from types import SimpleNamespace

import pytest

import clorch as torch
import clorch.nn.functional as F
from clorch._runtime.execute import compiler
from tests.oracle import fail_alike

backends = torch.backends


@pytest.fixture
def compiled(gpu, monkeypatch):
    """The precision of each product and convolution in the programs compiled so far."""
    seen, compile = [], compiler.compile

    def spy(lowered, *arguments):
        found = re.findall(r"stablehlo\.(dot|conv).*precision.*?(HIGHEST|HIGH|DEFAULT)", lowered.as_text())
        seen.extend(dict.fromkeys(found))
        return compile(lowered, *arguments)

    monkeypatch.setattr(compiler, "compile", spy)
    torch.kernel_cache.clear()
    with torch.executor("hot"):
        yield seen


def gradient(device):
    image = torch.ones(1, 1, 4, 4, device=device, requires_grad=True)
    kernel = torch.ones(1, 1, 2, 2, device=device)
    features = F.conv_transpose2d(F.conv2d(image, kernel), kernel)
    return torch.autograd.grad((features @ features).sum(), image)[0]


def test_only_convolutions_on_a_gpu_use_tf32_by_default(compiled):
    gradient("cuda").tolist()
    assert compiled == [("conv", "HIGH"), ("dot", "HIGHEST")]
    backends.cuda.matmul.allow_tf32 = True
    gradient("cpu").tolist()
    assert compiled[2:] == [("conv", "HIGHEST"), ("dot", "HIGHEST")]


def test_a_change_applies_to_later_ops_and_each_choice_compiles_once(compiled):
    earlier = gradient("cuda")
    torch.set_float32_matmul_precision("high")
    backends.cudnn.allow_tf32 = False
    assert gradient("cuda").tolist() == earlier.tolist()
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.conv.fp32_precision = "tf32"
    gradient("cuda").tolist()
    assert compiled == [("conv", "HIGH"), ("dot", "HIGHEST"), ("conv", "HIGHEST"), ("dot", "HIGH")]


def test_deterministic_reaches_the_compiler(gpu, monkeypatch):
    asked, options = [], compiler.options_for

    def as_for_a_gpu(text, device, settings):
        asked.append(options(text, SimpleNamespace(platform="gpu"), settings).get("xla_gpu_deterministic_ops", False))
        return options(text, device, settings)

    monkeypatch.setattr(compiler, "options_for", as_for_a_gpu)
    torch.kernel_cache.clear()
    for deterministic in (False, True, False):
        with torch.executor("hot"), backends.cudnn.flags(deterministic=deterministic):
            torch.ones(2, device="cuda").tolist()
    assert asked == [False, True]


def test_a_captured_function_cannot_change_a_flag(gpu):
    @torch.jit
    def change(x):
        backends.cudnn.allow_tf32 = not backends.cudnn.allow_tf32
        return x + 1

    with pytest.raises(torch.jit.CaptureError, match="flag"):
        for _ in range(3):
            change(torch.ones(2, device="cuda"))


# What PyTorch 2.13 reads back in a fresh process: the generic switch, then matmul, cudnn, conv and rnn.
@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("pass", "none none none tf32 tf32"),
        ("backends.fp32_precision = 'ieee'", "ieee ieee ieee ieee ieee"),
        ("backends.cudnn.fp32_precision = 'tf32'", "none tf32 tf32 tf32 tf32"),
        ("backends.cudnn.allow_tf32 = False", "none none none none none"),
        ("backends.cudnn.allow_tf32 = True; backends.fp32_precision = 'ieee'", "ieee ieee ieee tf32 tf32"),
        ("backends.cuda.matmul.allow_tf32 = False", "none ieee none tf32 tf32"),
        ("torch.set_float32_matmul_precision('medium')", "none tf32 none tf32 tf32"),
        ("backends.cudnn.conv.fp32_precision = 'none'", "none none none none tf32"),
    ],
)
def test_the_older_and_newer_switches_agree(statement, expected):
    exec(statement)
    owners = (backends, backends.cuda.matmul, backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn)
    assert [owner.fp32_precision for owner in owners] == expected.split()


def test_bad_settings_change_nothing():
    fail_alike(lambda lib: setattr(lib.backends.cudnn.conv, "fp32_precision", "bf16"))
    fail_alike(lambda lib: setattr(lib.backends, "fp32_precision", "fast"))
    fail_alike(lambda lib: setattr(lib.backends.cudnn, "deterministic", 1))
    torch.set_float32_matmul_precision("medium")
    with pytest.warns(UserWarning, match="fast"):
        torch.set_float32_matmul_precision("fast")
    assert (torch.get_float32_matmul_precision(), backends.cudnn.deterministic) == ("medium", False)

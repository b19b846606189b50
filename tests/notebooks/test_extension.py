"""`%load_ext clorch` in a real kernel."""

import re

import pytest
import torch

from tests.notebooks.kernel import started, tracebacks

SETUP = """
import _thread, os, signal, time
import jax
import torch
from torch import nn

def pending_index():
    return (torch.ones(1, requires_grad=True) * 9).long()

def repeat_until_interrupted(step, after):
    def interrupt(sent):
        time.sleep(after)
        signal.raise_signal(signal.SIGINT)
        sent.append(True)

    # JAX drops one interrupt in several hundred, in its garbage collector's hook or in a bare `except`.
    for _ in range(3):
        _thread.start_new_thread(interrupt, (sent := [],))
        while not sent:
            step()

def new_training(width):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    x = torch.randn(16, 4)

    def step():
        optimizer.zero_grad()
        loss = (model(x) - x[:, :1]).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
"""


@pytest.fixture(scope="module")
def kernel():
    with started() as kernel:
        assert not kernel.run("%load_ext clorch").outputs
        kernel.run(SETUP)
        yield kernel


def test_torch_is_clorch(kernel):
    assert kernel.text("import clorch, torchvision\ntorch is clorch and torchvision is clorch.vision") == "True"


def test_loading_after_pytorch_says_what_to_do():
    with started() as kernel:
        kernel.run("import torch")
        cell = kernel.run("%load_ext clorch", fails=True)
        assert re.search("PyTorch is already imported.*Restart the kernel", str(cell.outputs))
        assert (
            kernel.text("torch.Tensor.__module__, get_ipython().extension_manager.loaded & {'clorch'}")
            == "('torch', set())"
        )


def test_unloading_and_reloading(kernel):
    count = "len(get_ipython().events.callbacks['post_run_cell'])"
    hooks = int(kernel.text(count))
    kernel.run("%unload_ext clorch")
    assert (kernel.html("torch.ones(2)"), int(kernel.text(count))) == (None, hooks - 1)
    kernel.run("%load_ext clorch\n%reload_ext clorch")
    assert "float32 [2]" in kernel.html("torch.ones(2)")
    assert int(kernel.text(count)) == hooks


@pytest.mark.parametrize(
    "source",
    [
        "torch.arange(4000.0).view(40, 100)",
        "torch.nn.Parameter(torch.ones(2))",
        "[torch.ones(2, requires_grad=True).exp()]",
        "torch.nn.ModuleList([torch.nn.Linear(2, 3), torch.nn.Linear(2, 3)])",
    ],
)
def test_plain_text_is_pytorchs(kernel, source):
    assert kernel.text(source) == repr(eval(source, {"torch": torch}))


@pytest.mark.parametrize(
    ("source", "caption"),
    [
        ("torch.ones(2, 3)", "float32 [2, 3] · 24 B"),
        ("torch.arange(33)", "int64 [33] · 264 B · 0 ▆▆▆▆▆▆▆▆▆▆▆▆▆▆▆█ 32 · mean 16 · std 9.67"),
        ("torch.arange(40) < 7", "bool [40] · 40 B · 7 true"),
        ("torch.zeros(40).bfloat16()", "bfloat16 [40] · 80 B · all 0"),
        ("torch.tensor([1, -1, 0, 0] * 10) / 0", "float32 [40] · 160 B · 20 NaN · 20 infinite"),
        ("torch.tensor([0.0, 1] * 20).log()", "float32 [40] · 160 B · 20 infinite · otherwise 0"),
        (
            "torch.tensor([-1e308, 1e308] * 20, dtype=torch.float64)",
            "float64 [40] · 320 B · -1e+308 █▁▁▁▁▁▁▁▁▁▁▁▁▁▁█ 1e+308 · mean 0 · std 1.013e+308",
        ),
        ("torch.ones(40, dtype=torch.complex64)", "complex64 [40] · 320 B"),
        ("torch.ones(40, device='meta')", "float32 [40] · 160 B"),
        ("torch.ones(0, 3)", "float32 [0, 3] · 0 B"),
        ("torch.ones(1).expand(10**6, 10**6)", "float32 [1000000, 1000000] · 4.0 TB"),
    ],
)
def test_a_tensors_caption(kernel, source, caption):
    assert kernel.html(source).endswith(f">{caption}</span></pre>")


@pytest.mark.parametrize("source", ["torch.tensor(1.5)", "nn.LazyLinear(2).weight"])
def test_some_tensors_need_no_html(kernel, source):
    assert kernel.html(source) is None


def test_a_module_is_a_tree_with_counts(kernel):
    kernel.run("""
        model = nn.ModuleDict({"blocks": nn.ModuleList(nn.Linear(2, 3) for _ in range(3)), "lazy": nn.LazyLinear(2)})
        model.add_module("absent", None)
        model.blocks.append(nn.Linear(1, 1, bias=False).requires_grad_(False))
    """)
    assert [" ".join(re.sub("<.*?>", "", line).split()) for line in kernel.html("model").split("</pre>")[:-1]] == [
        "ModuleDict 28 parameters, 1 frozen",
        "(blocks): ModuleList 28 parameters, 1 frozen",
        "(0-2): 3 x Linear(in_features=2, out_features=3, bias=True) 9 parameters",
        "(3): Linear(in_features=1, out_features=1, bias=False) 1 parameter, frozen",
        "(lazy): LazyLinear(in_features=0, out_features=2, bias=True)",
        "(absent): None",
    ]


def test_a_subclass_keeps_its_own_display(kernel):
    assert kernel.html("type('Own', (nn.Module,), {'_repr_html_': lambda self: '<i>own</i>'})()") == "<i>own</i>"
    assert kernel.html("type('Own', (nn.Module,), {'_repr_markdown_': lambda self: '*own*'})()") is None


@pytest.mark.parametrize(
    "source",
    [
        "type('<b>', (torch.Tensor,), {})([1.0, 2.0])",
        "nn.ModuleDict({'<b>': type('<b>', (nn.Sequential,), {'extra_repr': lambda self: '<b>'})(nn.ReLU())})",
        "nn.summary(nn.ModuleDict({'<b>': nn.ReLU()}))",
        "torch.explain(reset=True)\npending_index().item()  # <b>\ntorch.explain()",
    ],
)
def test_html_escapes_users_text_and_sets_no_colour(kernel, source):
    page = kernel.html(source)
    assert "&lt;b&gt;" in page and "<b>" not in page and "color" not in page


def test_explain_names_cells(kernel):
    kernel.run("torch.explain(reset=True)")
    cell = kernel.run("pass\npending_index().item()\npending = pending_index()")
    page = kernel.html("torch.explain()")
    assert f"Cell In[{cell.execution_count}], line 2: a value was needed\n    pending_index().item()" in page
    assert "&lt;end of a cell&gt;" in page


@pytest.fixture
def with_gpu(kernel):
    """Only an accelerator's errors come late."""
    kernel.run("import jax\nfrom clorch._runtime.ir import devices\ngpus = devices.gpus")
    kernel.run("devices.gpus = lambda: jax.local_devices(backend='cpu')\ntable = torch.ones(3, device='cuda')")
    yield kernel
    kernel.run("devices.gpus = gpus")


@pytest.mark.parametrize("ending", ["", "picked", "'done'", "import asyncio; await asyncio.sleep(0)"])
def test_a_late_error_fails_the_cell_that_caused_it(with_gpu, ending):
    cell = with_gpu.run(f"pass\npicked = table[(table * 9).long()]\n{ending}", True)
    (traceback,) = tracebacks(cell)
    assert len(cell.outputs) == 1
    assert "IndexError: index 9" in traceback and "File" not in traceback
    assert f"Cell In[{cell.execution_count}], line 2: picked = table[(table * 9).long()]" in traceback
    assert "has no value" in with_gpu.traceback("picked")


def test_a_late_error_is_shown_beside_another(with_gpu):
    first, second = tracebacks(with_gpu.run("picked = table[(table * 9).long()]\n1 / 0", fails=True))
    assert "ZeroDivisionError" in first and "IndexError" in second


def test_tracebacks_show_only_the_users_frames(kernel):
    source = """
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(x)

        nn.Sequential(Net(2, 3))(torch.ones(5))
    """
    traceback = kernel.traceback(source)
    assert "in Net.forward" in traceback and "line 5" in traceback and ".py" not in traceback
    kernel.run("%env CLORCH_TRACEBACK=full")
    traceback = kernel.traceback(source)
    kernel.run("del os.environ['CLORCH_TRACEBACK']")
    assert "container.py" in traceback


def test_running_a_cell_again_compiles_nothing(kernel):
    kernel.run("torch.kernel_cache.clear()")
    source = """
        class Net(nn.Linear):
            def forward(self, x):
                return torch.call_jax(lambda x: jax.nn.gelu(x), super().forward(x))

        model = Net(4, 2)
        optimizer = torch.optim.Adam(model.parameters(), lr=RATE)
        for _ in range(10):
            optimizer.zero_grad()
            model(torch.randn(8, 4)).square().mean().backward()
            optimizer.step()
        score = model(torch.ones(4))
    """
    counts = []
    for rate in ("0.1", "0.1", "0.03"):
        kernel.run(source.replace("RATE", rate))
        counts.append(eval(kernel.text("stats = torch.kernel_cache.stats()\nstats.count, stats.misses, stats.hits")))
    assert [(count, misses) for count, misses, _ in counts] == [(1, 1)] * 3
    assert counts[2][2] - counts[1][2] >= 9
    assert re.findall(r">([^<]+)</td>", kernel.html("stats"))[2:4] == [str(counts[2][2]), "1"]


def test_training_goes_on_after_interrupts(kernel):
    kernel.run("step = new_training(8)\nfirst = [step() for _ in range(5)][0]")
    for delay in (0.02, 0.03, 0.05):
        # Python prints an interrupt that JAX's hook drops, so the traceback may not be the only output.
        (shown,) = tracebacks(kernel.run(f"repeat_until_interrupted(step, {delay})", fails=True))
        assert "KeyboardInterrupt" in shown
    assert kernel.text("[step() for _ in range(200)][-1] < first / 10, torch.is_grad_enabled()") == "(True, True)"


def test_an_interrupted_compilation_is_not_resumed_until_it_is_needed(kernel):
    source = """
        compile_, compilations = jax.stages.Lowered.compile, []

        def interrupted(*args, **kwargs):
            compilations.append(None)
            if len(compilations) == 1:
                signal.raise_signal(signal.SIGINT)
            return compile_(*args, **kwargs)

        jax.stages.Lowered.compile = interrupted
        step = new_training(5)
        for _ in range(10):
            step()
    """
    assert "KeyboardInterrupt" in kernel.traceback(source)
    assert kernel.text("len(compilations)") == "1"
    kernel.run("jax.stages.Lowered.compile = compile_\nundisturbed = new_training(5)")
    resumed, expected = eval(kernel.text("step(), [undisturbed() for _ in range(4)][-1]"))
    assert resumed == pytest.approx(expected, rel=1e-5)

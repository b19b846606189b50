"""`clorch compare` finds a planted difference where it was planted, and takes drift for drift.

Most tests run the script in this process, with `torch` bound to each library in turn, since a start costs seconds.
"""

import contextlib
import io
import re
import sys
import textwrap
import venv

import numpy as np
import pytest
import torch
import torch.utils.checkpoint

import clorch
from clorch._tools.compare.command import Comparison, main, parse
from clorch._tools.compare.probe.events import digest_of
from clorch._tools.compare.probe.recorder import Recorder
from clorch._tools.compare.probe.watching import Job, Timer
from clorch._tools.compare.runs import CLORCH, CannotCompare, Run, Script
from tests.processes import run_clorch

TRAINING = """\
nn, planted = torch.nn, "clorch" in torch.__version__
class Gate(nn.Module):
    def forward(self, x):
        y = x.tanh()
        {gate}
        return y
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.gate, self.last = nn.Linear(6, 40), Gate(), nn.Linear(40, 1)
    def forward(self, x):
        x = self.first(x)
        x = self.gate(x)
        return self.last(x)
model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(1, 1000):
    batch = torch.randn(16, 6)
    {loop}
    optimizer.zero_grad()
    loss = (model(batch) - batch[:, :1]).square().mean()
    {loss}
    loss.backward()
    optimizer.step()
"""


class Stop(BaseException):
    pass


def training(gate="", loop="", loss=""):
    return TRAINING.format(gate=gate, loop=loop, loss=loss)


def stop():
    raise Stop


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("linecache.cache", {})

    def run(source, *options):
        (tmp_path / "train.py").write_text(source := textwrap.dedent(source))

        def start(job):
            library, log, failure = clorch if job.library == CLORCH else torch, io.StringIO(), None
            try:
                with (
                    contextlib.suppress(Stop),
                    (Timer if job.is_timed else Recorder)(library, job, log, stop).watching(),
                ):
                    exec(compile(source, "train.py", "exec"), {"torch": library, "job": job, "__name__": "__main__"})
            except ZeroDivisionError as error:
                failure = repr(error)
            return Run.read(log.getvalue().splitlines(True), failure)

        status = Comparison(parse(["--steps=4", "--timed-steps=0", *options, "train.py"]), start).make()
        return status, capsys.readouterr().out

    return run


def test_agreement(compare):
    status, report = compare(training())
    assert status == 0
    # Each step has 4 modules' inputs and outputs, a loss, 4 gradients and 4 updates. The first has 4 initial values.
    assert report.startswith("No difference in 72 tensors over 4 steps, at a tolerance of 0.0001.")


@pytest.mark.parametrize(
    ("plant", "expected"),
    [
        (
            {"gate": "if planted and step == 3: y = y.index_put((torch.tensor(9), torch.tensor(31)), y[9, 31] + 0.05)"},
            "step 3: the output of model.gate\n  train.py:13  x = self.gate(x)\n",
        ),
        (
            {"gate": "if planted and step == 2: y.register_hook(lambda grad: grad * 1.002)"},
            "step 2: the gradient of model.first.weight\n  train.py:12  x = self.first(x)\n",
        ),
        (
            {"loss": "loss = loss + 0.002 * planted"},
            "step 1: the loss given to backward()\n  train.py:23  loss.backward()",
        ),
        ({"loop": "batch[0, 0] += planted * (step == 4)"}, "step 4: the input of model\n"),
        ({"loop": "optimizer.param_groups[0]['lr'] = 0.1 + 0.01 * planted"}, "model.first.weight after the update"),
        ({"loop": "model.last.bias.data += planted"}, "step 1: the parameter model.last.bias at its first use"),
        ({"gate": "if planted: y = y.double().float() / (y > 0)"}, "NaN or infinite"),
        ({"loss": "loss = loss.double() if planted else loss"}, "clorch   float64 []"),
        (
            {"loop": "if planted and step == 2: model.gate(batch)"},
            "different paths in step 2. What comes next is\n  PyTorch  the input of model, at train.py:21",
        ),
        ({"loop": "if planted and step == 3: break"}, "clorch   the script's end"),
        ({"loop": "if not planted and step == 3: break"}, "PyTorch  the script's end"),
        ({"loop": "if planted and step == 3: 1 / 0"}, "The script fails on clorch: ZeroDivisionError"),
    ],
    ids=["output", "gradient", "loss", "data", "update", "start", "NaN", "dtype", "path", "early", "late", "failure"],
)
def test_a_planted_difference(compare, plant, expected):
    status, report = compare(training(**plant))
    assert status == 1 and expected in report


def test_a_gradient_is_traced_to_the_module_that_spoils_it(compare):
    _, report = compare(training(gate="if planted: y = y.detach() + 2 * (y - y.detach())"))
    assert "still agrees at the output of model.gate," in report
    assert "first differs at the output of model.first," in report


def test_the_tolerance_and_the_steps_set_what_is_seen(compare):
    source = training(loss="loss = loss + 0.002 * planted * (step == 3)")
    assert [compare(source, *options)[0] for options in ([], ["--tolerance=0.05"], ["--steps=2"])] == [1, 0, 0]


def test_the_seed_reaches_each_generator(compare):
    source = "import random, numpy\n" + training(loss="loss = loss + planted + random.random() + numpy.random.rand()")
    first, again, other = (compare(source, f"--seed={seed}")[1] for seed in (1, 1, 2))
    assert first == again != other and "the loss" in first


def test_rounding_that_training_magnifies_is_drift(compare):
    """The gradient of a bias before a BatchNorm is all rounding, and Adam scales it up to whole steps."""
    source = """
        nn = torch.nn
        model = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(inplace=True), nn.Linear(16, 1))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        for step in range(9):
            optimizer.zero_grad()
            (model(torch.randn(32, 6)).square().mean() + {}).backward()
            optimizer.step()
    """
    status, report = compare(source.format(0), "--steps=6")
    assert status == 0 and "over 6 steps" in report and "drifted beyond the tolerance" in report
    status, report = compare(source.format("0.01 * (step == 5 and 'clorch' in torch.__version__)"), "--steps=6")
    assert status == 1 and "step 6: the loss" in report


def test_tensors_outside_modules_are_named_by_their_variables(compare):
    source = """
        weights = [torch.randn(3, requires_grad=True)]
        if "clorch" in torch.__version__: weights[0].register_hook(torch.neg)
        {}
    """
    assert "the gradient of weights[0]\n" in compare(source.format("weights[0].sum().backward()"))[1]
    assert "autograd.grad() at line 4" in compare(source.format("torch.autograd.grad(weights[0].sum(), weights)"))[1]


def test_layers_that_the_libraries_build_differently_agree(compare):
    source = """
        nn = torch.nn
        table, cell = nn.Embedding(9, 8, sparse=True), nn.LSTM(8, 8)
        layer, head = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.LazyLinear(2)
        hidden = torch.utils.checkpoint.checkpoint(layer, table(torch.randint(9, (2, 5))), use_reentrant=False)
        nn.CrossEntropyLoss()(head(cell(hidden)[0]).mean(1), torch.tensor([0, 1])).backward()
        with torch.inference_mode():
            torch.vmap(head)(layer.eval()(hidden.detach()))
    """
    status, report = compare(source)
    assert status == 0 and "over 2 steps" in report


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (training(loop="1 / 0"), "fails on PyTorch: ZeroDivisionError"),
        (
            "import numpy\n" + training(loop="batch += torch.tensor(numpy.random.default_rng().normal(size=(16, 6)))"),
            "disagree too",
        ),
        ("torch.ones(2).sum()", "nothing was recorded"),
    ],
    ids=["failing", "unseeded", "empty"],
)
def test_a_script_that_cannot_be_compared(compare, source, message):
    with pytest.raises(CannotCompare, match=message):
        compare(source)


def test_a_nudged_run_that_fails_excuses_nothing(compare):
    status, report = compare(training(loop="1 / (not job.nudge)", loss="loss = loss + planted"))
    assert status == 1 and "step 1: the loss" in report


def test_a_recording_is_bounded(compare):
    status, report = compare(training(), "--steps=900", "--max-size=0.1")
    assert status == 0 and re.search(r"reached its limit in step \d\.", report)
    status, report = compare("layer = torch.nn.ReLU()\nfor _ in range(50): layer(torch.ones(1))")
    assert status == 0 and "in 64 tensors" in report and "only the first 32" in report


def test_timed_runs_are_left_alone_and_their_losses_are_checked(compare, compiles_repeats):
    clorch.explain(reset=True)
    hooks = "assert job.is_timed != bool(nn.modules.module._global_forward_hooks)"
    status, report = compare(training(loop=hooks, loss="loss = loss + (planted and job.is_timed)"), "--timed-steps=6")
    assert status == 1 and "With steps left whole" in report and "step 1: the loss" in report
    assert "Setting up and 6 steps" in report
    compiled = [(site.line, site.cause, site.cuts) for site in clorch.explain().sites if site.compiled_runs]
    assert compiled == [(24, "a training step ended", 5)]


def test_a_digest_keeps_distances_and_misses_no_element():
    first = torch.randn(3, 200_001, generator=torch.Generator().manual_seed(0))
    second, third = first + first.flip(1) / 100, first.clone()
    third[2, -1] += 1
    digests = [digest_of(tensor).values for tensor in (first, second, third)]
    assert digests[0].size == 512
    assert np.linalg.norm(digests[0] - digests[1]) == pytest.approx((first - second).norm().item(), rel=0.15)
    assert np.linalg.norm(digests[0] - digests[2]) == pytest.approx(1, rel=1e-5)


def test_the_command(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import sys, torch\n"
        "assert sys.argv[1:] == ['--steps', 'mine'] and ('clorch' in torch.__version__ or 'jax' not in sys.modules)\n"
        "weight = torch.randn(3, requires_grad=True)\n"
        "for step in range(1, 10**9):\n"
        "    loss = (weight * torch.randn(3)).exp().sum()\n"
        "    (loss * (1.01 if step == 3 and 'clorch' in torch.__version__ else 1)).backward()\n"
    )
    finished = run_clorch("compare", "--steps", 3, "--timed-steps", 8, script, "--steps", "mine", check=False)
    report = finished.stdout
    assert finished.returncode == 1, finished.stderr
    assert report.startswith(f"First difference, in step 3: the loss given to backward()\n  {script}:6  (loss *")
    assert re.search(r"One step, over the later half +[\d.]+ m?s +[\d.]+ m?s +[\d.]+\n", report)


def test_a_failing_run_is_reported_with_its_output(tmp_path):
    (tmp_path / "train.py").write_text("import torch\nprint('x' * 99999)\ntorch.absent")
    run = Script([str(tmp_path / "train.py")], False, sys.executable, None, False).run(Job(CLORCH, 0, 1, 9999))
    assert run.failure.startswith("it exited with status 1") and len(run.failure) < 9000
    assert re.findall(r'File ".*/(.*)"', run.failure) == ["train.py"]
    (tmp_path / "train.py").write_text("import signal\nsignal.pause()")
    run = Script([str(tmp_path / "train.py")], False, sys.executable, 0.01, False).run(Job(CLORCH, 0, 1, 9999))
    assert run.failure == "it was stopped at the timeout of 0.01 s"


def test_without_pytorch(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path / "bare", symlinks=True)
    assert main(["--python", str(tmp_path / "bare/bin/python"), __file__]) == 2
    assert "PyTorch is not installed" in capsys.readouterr().err
    assert main(["--python", str(tmp_path / "absent"), __file__]) == 2
    assert "does not run as a Python interpreter" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [[], ["absent.py"], ["--steps=0", __file__], ["--tolerance=nan", __file__]])
def test_bad_arguments(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)

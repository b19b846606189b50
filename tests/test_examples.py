"""Each example script learns something in its quick mode."""

import re

import pytest
from PIL import Image

import clorch
from tests.processes import ROOT, run_clorch


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def quickly(name, *arguments, **options):
        finished = run_clorch(ROOT / "examples" / name, "--quick", *arguments, **options)
        assert "100%" in finished.stderr and "Warning" not in finished.stderr
        return finished.stdout

    return quickly


def figure(label, printed):
    return float(re.search(rf"{label}.*: ([\d.]+)", printed)[1])


def test_spirals(run):
    assert figure("Accuracy", run("spirals.py")) > 97
    assert Image.open("spirals.png").size == (600, 600)


@pytest.mark.parametrize("gpus", [0, 1])
def test_digits(run, gpus):
    assert figure("Accuracy", run("digits.py", CLORCH_SIMULATED_GPUS=gpus)) > 95


def test_llama(run):
    printed = run("llama.py")
    assert figure("Loss", printed) < 0.8  # An untrained model needs 8 bits.
    samples = printed.splitlines()[1:]
    assert len(set(samples)) == 5
    assert all(sample.startswith("One day ") for sample in samples)
    assert all(phrase in printed for phrase in (" with a ", ". The ", " gave "))  # Whole stories take a full run.


def test_chat(run):
    messages = ["Hello", "My name is Ada", "What is the capital of Peru?", "a zebra", "", "hi " * 100, "Hi"]
    report, *replies, _ = run("chat.py", typed="\n".join(messages)).split("you> ")
    assert figure("every reply right", report) > 15
    assert len(replies) == len(messages)
    assert replies[:4] == [
        "model> Hello! How can I help?\n",
        "model> Nice to meet you, Ada.\n",
        "model> It is Lima.\n",
        "(Not in the vocabulary: a, zebra)\n",
    ]


@pytest.mark.parametrize("gpus", [0, pytest.param(1, marks=pytest.mark.long)])
def test_finetune(run, gpus):
    assert figure("Accuracy", run("finetune.py", "--save", "tuned.pt", CLORCH_SIMULATED_GPUS=gpus)) > 85
    assert clorch.load("tuned.pt", "cpu")["fc.weight"].shape == (3, 512)


def test_jax_and_optax(run):
    printed = run("jax_and_optax.py")
    assert figure("before", printed) > 10
    assert figure("after", printed) < 0.15


def test_distributed_on_simulated_gpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    launch = ("-m", "torch.distributed.run", "--nproc-per-node=2", ROOT / "examples/distributed.py", "--quick")
    accuracies = re.findall(r"accuracy ([\d.]+)%", run_clorch(*launch, CLORCH_SIMULATED_GPUS=2).stdout)
    assert float(accuracies[-1]) > 90

"""Finding devices, and what is said about them."""

import jax
import pytest

import clorch as torch
from clorch._runtime.ir import devices
from clorch._runtime.memory import exhaustion
from clorch._tools.launcher import command
from tests.oracle import agree, fail_alike
from tests.processes import run_clorch

MIB = 1 << 20


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(devices, "gpus", list)


class Card:
    platform, device_kind, compute_capability, core_count = "gpu", "NVIDIA H100", "9.0", 132

    def __init__(self):
        self.figures = {"bytes_in_use": 2 * MIB, "peak_bytes_in_use": 9 * MIB, "bytes_limit": 1024 * MIB}

    def memory_stats(self):
        return dict(self.figures)


@pytest.fixture
def card(monkeypatch):
    card = Card()
    monkeypatch.setattr(devices, "gpus", lambda: [card])
    monkeypatch.setattr("clorch.cuda.memory._peaks_at_reset", {})
    return card


def test_probes_answer_as_pytorch_does_without_an_accelerator(no_gpu):
    def body(lib):
        with lib.cpu.stream(side := lib.cpu.Stream()):
            is_current = lib.cpu.current_stream() is side
        modules = (lib.accelerator, lib.cpu, lib.cuda, lib.mps, lib.xpu)
        return (
            [(module.is_available(), module.device_count()) for module in modules],
            [lib.get_device_module(name).__name__.split(".")[1] for name in (None, "cuda:1", lib.device("cpu"))],
            (lib.accelerator.current_accelerator(True), lib.cuda.is_initialized(), lib.cuda.memory_stats(), is_current),
            (repr(lib.Stream("cpu")), lib.Stream("cpu").query(), lib.Event("cpu").query(), lib.cpu.current_device()),
        )

    agree(body, executors=["cold"])
    fail_alike(lambda lib: lib.accelerator.synchronize())
    fail_alike(lambda lib: lib.Event("cpu").record())
    fail_alike(lambda lib: lib.get_device_module("meta"))
    fail_alike(lambda lib: lib.ones(1, pin_memory=True))
    fail_alike(lambda lib: lib.ones(1).record_stream(lib.Stream("cpu")))
    # These are the answers of PyTorch's CPU build. A CUDA build with no GPU gives others.
    assert torch.accelerator.current_accelerator() is None
    assert repr(torch.Stream()) == repr(torch.Stream("cpu")) and torch.Stream().query() and torch.Event().query()
    with pytest.raises(RuntimeError):
        torch.cuda.Stream()


def test_auto_is_the_cpu_without_an_accelerator(no_gpu):
    assert torch.device("auto") == torch.device("cpu") and torch.ones(1, device="auto").is_cpu


def test_auto_is_the_accelerator(gpu):
    assert torch.nn.Linear(1, 1).to("auto").weight.is_cuda and torch.get_device_module() is torch.cuda
    assert torch.accelerator.current_accelerator() == torch.device("auto") == torch.device("cuda")
    with torch.cuda.nvtx.range("step {}", 1), torch.accelerator.device_index(0):
        assert (torch.cuda.nvtx.range_push("inner"), torch.cuda.nvtx.range_pop()) == (1, 1)


def test_descriptions(card):
    properties = torch.cuda.get_device_properties(0)
    assert (properties.major, properties.total_memory, properties.multi_processor_count) == (9, 1024 * MIB, 132)
    assert torch.cuda.mem_get_info() == torch.accelerator.get_memory_info() == (1022 * MIB, 1024 * MIB)
    assert torch.cuda.memory_stats()["allocated_bytes.all.peak"] == 9 * MIB
    assert torch.cuda.memory_summary().splitlines()[2].split() == ["Allocated", "2.0", "9.0"]
    card.compute_capability = "gfx942"
    assert torch.cuda.get_device_capability() == (0, 0)


def test_the_peak_starts_again_after_a_reset(card):
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == 2 * MIB
    assert exhaustion.has_room(card, 3 * MIB) and not exhaustion.has_room(card, 1023 * MIB)
    assert torch.cuda.max_memory_allocated() == 5 * MIB
    card.figures["peak_bytes_in_use"] = 12 * MIB
    assert torch.cuda.max_memory_allocated() == 12 * MIB


def test_info_lists_versions_and_devices(card, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "info").write_text("raise SystemExit(1)")
    command.main(["info"])
    rows = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert (rows["jax"], rows["auto"]) == (jax.__version__, "cuda:0")
    assert rows["cuda:0"] == "NVIDIA H100, compute capability 9.0, 1.0 GiB usable"


def test_a_script_with_a_verbs_name_is_run_by_its_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "info").write_text("print('mine')")
    assert run_clorch("./info").stdout == "mine\n"

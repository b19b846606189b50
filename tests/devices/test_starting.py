"""Counting GPUs starts nothing, and starting them opens what is needed. Mocks stand for NVIDIA's libraries."""

import importlib.metadata
import os
from types import SimpleNamespace

import jax
import pytest

import clorch as torch
from clorch._runtime.ir import devices
from clorch._runtime.system import backends, nvml
from tests.processes import run_clorch


class Machine:
    """Four cards, as NVML and JAX's CUDA backend show them."""

    NVML_P2P_STATUS_OK, failure = 0, None

    def __init__(self):
        self.settings, self.started = {"jax_platforms": "", "jax_cuda_visible_devices": "all"}, False
        self.config = SimpleNamespace(values=self.settings, update=self.settings.__setitem__)
        self.nvmlDeviceGetCount, self.nvmlDeviceGetHandleByIndex = lambda: 4, lambda index: index
        self.nvmlDeviceGetUUID = lambda handle: f"GPU-{handle}abc"
        self.nvmlDeviceGetTemperature = lambda handle, sensor: 50 + handle
        self.nvmlDeviceGetP2PStatus = lambda own, peer, kind: int(own // 2 != peer // 2)

    def local_devices(self, backend):
        self.started = True
        if self.failure or backend != "cuda":
            raise RuntimeError(self.failure or f"Unknown backend {backend}")
        return ["card " + each for each in self.settings["jax_cuda_visible_devices"].replace("all", "0123")]


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: [SimpleNamespace(name="xla_cuda13")])
    monkeypatch.setattr(nvml, "library", lambda: machine)
    monkeypatch.setattr(backends, "jax", machine)
    monkeypatch.setattr(devices.selection, "cuda_index", 0)
    for module, name in [
        (devices, "gpus"),
        *((backends, name) for name in ("accelerators", "count_before_starting", "_configure")),
    ]:
        monkeypatch.setattr(module, name, getattr(module, name).__wrapped__)
    for name in ("chosen_index", "own_index", "local_rank"):
        monkeypatch.setattr(backends, name, None)
    return machine


@pytest.mark.parametrize(
    ("visible", "count"),
    [(None, 4), ("", 0), ("-1", 0), ("2, 0", 2), ("1,7,2", 1), ("1,1", 0), ("GPU-3,GPU-1abc", 2), ("GPU-", 0)],
)
def test_counting_starts_no_backend(machine, visible, count):
    os.environ.update({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    assert (torch.cuda.device_count(), torch.cuda.is_available(), machine.started) == (count, count > 0, False)
    if not count:
        with pytest.raises(RuntimeError, match="No CUDA GPUs are available"):
            torch.ones(1, device="cuda")


def test_monitoring_follows_the_visible_order(machine):
    os.environ["CUDA_VISIBLE_DEVICES"] = "3,2,0"
    assert (torch.cuda.temperature(), torch.cuda.temperature("cuda:2"), machine.started) == (53, 50, False)
    assert [torch.cuda.can_device_access_peer(0, peer) for peer in range(3)] == [False, True, False]


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("Unable to initialize backend 'cuda': too old a driver", "too old a driver"),
        ("Unknown backend", "did not load"),
    ],
)
def test_a_failed_start_names_its_cause(machine, failure, message):
    machine.failure = failure
    with pytest.raises(RuntimeError, match=message):
        torch.cuda.init()


@pytest.mark.parametrize(("ranks", "chosen", "opened"), [(4, None, "2222"), (4, 1, "1111"), (2, 1, "0123")])
def test_with_a_rank_for_each_card_a_rank_opens_one(machine, ranks, chosen, opened):
    os.environ.update(LOCAL_RANK=str(ranks // 2), LOCAL_WORLD_SIZE=str(ranks))
    torch.cuda.set_device(-1 if chosen is None else chosen)
    assert devices.gpus() == [f"card {each}" for each in opened]


@pytest.mark.parametrize("own", [{}, {"XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"}])
def test_the_whole_card_may_be_used_unless_the_user_says_otherwise(machine, own):
    os.environ.update(own)
    machine.settings["jax_platforms"] = "cuda"
    torch.cuda.init()
    assert os.environ.get("XLA_CLIENT_MEM_FRACTION") == (None if own else "1")
    assert torch.cuda.get_allocator_backend() == ("native" if own else "cudaMallocAsync")
    assert machine.settings["jax_platforms"] == "cuda,cpu"


@pytest.mark.parametrize(
    ("plugins", "platforms", "found"),
    [
        (["xla_cuda12", "metal_plugin"], "", ["cuda", "METAL"]),
        (["xla_rocm7"], "gpu,cpu", ["rocm"]),
        (["xla_rocm7"], "cpu", []),
    ],
)
def test_plug_ins_are_tried_in_order(machine, plugins, platforms, found, monkeypatch):
    os.environ["JAX_PLATFORMS"] = platforms
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: [SimpleNamespace(name=n) for n in plugins])
    assert backends.accelerators() == found


def test_with_no_cpu_backend_the_hosts_work_stays_cold(monkeypatch, compiles_repeats):
    monkeypatch.setattr(backends, "host_devices", list)
    torch.kernel_cache.clear()
    assert [torch.ones(1 << 18).sin().cos().sum().item() > 0 for _ in range(5)] == [True] * 5
    assert not torch.kernel_cache.stats().misses


def test_ranks_on_simulated_gpus_share_a_program(tmp_path):
    (tmp_path / "rank.py").write_text(
        "import os, torch\n"
        "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))\n"
        "total = torch.ones(1 << 19).cuda().sum().item()\n"
        "os.write(1, f'{total} {torch.kernel_cache.stats().misses}\\n'.encode())\n"
    )
    launch = ("-m", "torch.distributed.run", "--nproc-per-node=2", tmp_path / "rank.py")
    printed = run_clorch(*launch, CLORCH_SIMULATED_GPUS=2, CLORCH_CACHE_DIR=tmp_path / "cache").stdout
    assert sorted(printed.splitlines()) == ["524288.0 0", "524288.0 1"]


def test_a_gpus_producer_is_given_jaxs_own_request(gpu, monkeypatch):
    asked = []

    class Producer:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, **options):
            asked.append(options)

    def from_dlpack(producer):
        producer.__dlpack__(stream=7)
        return jax.numpy.arange(3)

    monkeypatch.setattr(jax.dlpack, "from_dlpack", from_dlpack)
    tensor = torch.from_dlpack(Producer())
    assert (tensor.is_cuda, tensor.tolist(), asked) == (True, [0, 1, 2], [{"stream": 7}])

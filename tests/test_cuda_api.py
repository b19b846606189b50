"""`cuda` and `backends`, without a GPU and with stand-ins for two."""

import gc
from types import SimpleNamespace

import jax
import pytest

import clorch
from clorch import backends, cuda
from clorch._runtime.ir import devices
from clorch._runtime.memory import exhaustion
from tests.oracle import agree


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(devices, "gpus", list)


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(devices, "gpus", lambda: jax.devices("cpu")[:1] * 2)
    monkeypatch.setattr(devices.selection, "cuda_index", 0)


def test_what_scripts_call_unconditionally_works_without_a_gpu(no_gpu):
    state = clorch.get_rng_state()
    for seed in (cuda.manual_seed, cuda.manual_seed_all):
        seed(1)
    cuda.empty_cache()
    with cuda.device(-1), cuda.device_of(clorch.ones(1)):
        assert not (cuda.is_available() or cuda.is_bf16_supported() or backends.cudnn.is_available())
    assert (cuda.device_count(), cuda.max_memory_allocated(), cuda.get_rng_state_all()) == (0, 0, [])
    assert clorch.get_rng_state().tolist() == state.tolist()
    assert not backends.mps.is_available() and backends.cudnn.version() is None


@pytest.mark.parametrize("call", [cuda.current_device, cuda.synchronize, cuda.get_device_name, cuda.init])
def test_what_needs_a_gpu_says_so(no_gpu, call):
    with pytest.raises(AssertionError, match="no plug-in"):
        call()


def test_cuda_types_need_a_gpu(no_gpu):
    for call in (lambda: cuda.FloatTensor(1), lambda: clorch.set_default_tensor_type(cuda.DoubleTensor)):
        with pytest.raises(TypeError, match="not available"):
            call()
    assert clorch.get_default_dtype() is clorch.float32


def test_choosing_a_device(two_gpus):
    assert cuda.is_available() and (cuda.device_count(), cuda.current_device()) == (2, 0)
    with cuda.device("cuda:1"):
        second = clorch.ones(2, device="cuda")
    assert repr(second) == "tensor([1., 1.], device='cuda:1')" and cuda.current_device() == 0
    with cuda.device_of(second):
        assert cuda.current_device() == 1
    cuda.set_device(1)
    for bad, error in [(2, RuntimeError), ("cpu", ValueError), ("cuda", ValueError)]:
        with pytest.raises(error):
            cuda.set_device(bad)
    assert cuda.current_device() == 1


def test_cuda_types(two_gpus):
    made = cuda.LongTensor([1, 2])
    assert made.type() == "torch.cuda.LongTensor"
    assert isinstance(made, cuda.LongTensor) and not isinstance(made, clorch.LongTensor)
    assert repr(made.type(clorch.FloatTensor)) == "tensor([1., 2.])"
    assert clorch.ones(1, device=1).type(cuda.HalfTensor).get_device() == 1
    try:
        clorch.set_default_tensor_type(cuda.FloatTensor)
        assert clorch.ones(1).is_cuda and clorch.get_default_device() == clorch.device("cuda:0")
    finally:
        clorch.set_default_tensor_type(clorch.FloatTensor)
    assert clorch.ones(1).is_cpu


def test_seeds_and_states(two_gpus):
    cuda.manual_seed_all(3)
    cuda.manual_seed(4)
    with cuda.device(1):
        assert cuda.initial_seed() == 3
    assert cuda.initial_seed() == 4
    states = cuda.get_rng_state_all()
    first = clorch.rand(3, device=1).tolist()
    assert clorch.rand(3, device=1).tolist() != first
    cuda.set_rng_state_all(states)
    assert clorch.rand(3, device=1).tolist() == first


def test_synchronize_raises_pending_errors(two_gpus):
    values = clorch.ones(3, device="cuda")
    picked = values[(values * 9).long()]
    with pytest.raises(IndexError):
        cuda.synchronize()
    assert picked.shape == (3,)


def test_descriptions_come_from_jax(monkeypatch):
    statistics = {"bytes_in_use": 5, "peak_bytes_in_use": 8}
    card = SimpleNamespace(
        platform="gpu", device_kind="Tesla T4", compute_capability="7.5", memory_stats=lambda: statistics
    )
    monkeypatch.setattr(devices, "gpus", lambda: [card])
    assert (cuda.get_device_name(), cuda.get_device_capability(0)) == ("Tesla T4", (7, 5))
    assert cuda.is_bf16_supported() and not cuda.is_bf16_supported(including_emulation=False)
    assert (cuda.memory_allocated(), cuda.max_memory_allocated("cuda:0")) == (5, 8)
    with pytest.raises(RuntimeError, match="does not report"):
        cuda.mem_get_info()


def test_backend_flags():
    def body(lib):
        cudnn, matmul = lib.backends.cudnn, lib.backends.cuda.matmul

        def read():
            return cudnn.enabled, cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32, matmul.allow_tf32

        seen = [read()]
        with cudnn.flags(benchmark=True, deterministic=True):
            matmul.allow_tf32 = True
            seen += [read(), lib.get_float32_matmul_precision()]
            lib.set_float32_matmul_precision("highest")
        for enabled in (False, True):
            lib.backends.cuda.enable_flash_sdp(enabled)
            seen += [lib.backends.cuda.flash_sdp_enabled(), lib.backends.cuda.math_sdp_enabled()]
        return seen, read()

    agree(body, executors=["cold"])


def test_the_older_autocast(two_gpus):
    with pytest.warns(FutureWarning, match="deprecated"):
        halved = cuda.amp.autocast()
    on_gpu, on_cpu = clorch.ones(2, 2, device="cuda"), clorch.ones(2, 2)
    with halved:
        assert ((on_gpu @ on_gpu).dtype, (on_cpu @ on_cpu).dtype) == (clorch.float16, clorch.float32)
    assert (on_gpu @ on_gpu).dtype is clorch.float32


def test_the_older_grad_scaler(two_gpus):
    with pytest.warns(FutureWarning, match="deprecated"):
        scaler = cuda.amp.GradScaler(8.0)
    assert scaler.scale(clorch.ones((), device="cuda")).item() == 8


def test_a_simulated_gpu_counts_its_memory_and_keeps_to_its_share(two_gpus, monkeypatch):
    monkeypatch.setattr(exhaustion, "shares", {})
    monkeypatch.setattr(exhaustion, "peaks", {})
    gc.collect()
    before = cuda.memory_allocated()
    kept = clorch.ones(1 << 20).cuda()
    assert cuda.memory_allocated() - before == 4 << 20
    assert cuda.memory_stats_as_nested_dict()["allocated_bytes"]["all"]["peak"] == cuda.max_memory_allocated()
    cuda.set_per_process_memory_fraction((before + (6 << 20)) / cuda.mem_get_info()[1])
    with pytest.raises(cuda.OutOfMemoryError):
        (kept * 2).tolist()
    cuda.set_per_process_memory_fraction(1.0)
    assert (kept * 2)[0].item() == 2 and cuda.get_per_process_memory_fraction() == 1
    with pytest.raises(ValueError, match="between 0 and 1"):
        cuda.set_per_process_memory_fraction(1.5)


def test_small_names(two_gpus):
    cuda.default_generators[1].manual_seed(5)
    with cuda.device(1), cuda.use_mem_pool(cuda.MemPool()), cuda.profiler.profile():
        assert (cuda.initial_seed(), len(cuda.default_generators), cuda.get_arch_list()) == (5, 2, ["sm_80"])
    cuda.check_error(cuda.cudart().cudaProfilerStart())
    with pytest.warns(FutureWarning, match="memory_reserved"):
        assert cuda.memory_cached() == cuda.memory_reserved()
    for refused, error in [
        (lambda: cuda.check_error(2), cuda.CudaError),
        (lambda: cuda.set_sync_debug_mode("warn"), NotImplementedError),
        (cuda.utilization, RuntimeError),
    ]:
        with pytest.raises(error):
            refused()

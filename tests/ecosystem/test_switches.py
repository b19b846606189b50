"""The switches and questions at the top of training scripts."""

import inspect

import pytest

import clorch
from tests.oracle import agree, fail_alike

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:TF32 acceleration")


@pytest.mark.parametrize(
    ("backend", "settings"),
    [
        ("cudnn", {"enabled": False, "benchmark": True, "deterministic": True}),
        ("mkldnn", {"enabled": False, "deterministic": True}),
        ("opt_einsum", {"strategy": "greedy"}),
    ],
)
def test_flags_last_for_a_block_even_if_it_raises(backend, settings):
    def body(lib):
        module = getattr(lib.backends, backend)
        with pytest.raises(KeyError), module.flags(**settings):
            inside = [getattr(module, name) for name in settings]
            raise KeyError
        functions = (module.flags, module.set_flags)
        parameters = [(p.name, p.default) for each in functions for p in inspect.signature(each).parameters.values()]
        return inside, [getattr(module, name) for name in settings], parameters

    agree(body, executors=["cold"])


def test_set_flags_returns_the_old_ones():
    def body(lib):
        cudnn, nnpack = lib.backends.cudnn, lib.backends.nnpack
        with cudnn.flags(enabled=True), nnpack.flags():
            return cudnn.set_flags(_benchmark=True)[:2], cudnn.enabled, cudnn.benchmark, nnpack.set_flags(True)

    agree(body, executors=["cold"])


def test_attention_hints():
    def body(lib):
        cuda = lib.backends.cuda
        with cuda.sdp_kernel(enable_flash=False):
            inside = cuda.flash_sdp_enabled(), cuda.math_sdp_enabled()
        return inside, cuda.flash_sdp_enabled(), cuda.fp16_bf16_reduction_math_sdp_allowed()

    agree(body, executors=["cold"])


def test_questions_about_the_machine(monkeypatch):
    agree(lambda lib: (lib.backends.cpu.get_cpu_capability(), lib.backends.cudnn.is_acceptable(lib.ones(1))))
    monkeypatch.setattr("platform.mac_ver", lambda: ("14", (), ""))
    assert clorch.backends.mps.is_macos_or_newer(14, 0) and not clorch.backends.mps.is_macos_or_newer(14, 1)
    assert "jaxlib" in clorch.__config__.show()


def test_the_version_of_cudnn_is_that_of_its_package(monkeypatch):
    monkeypatch.setattr(clorch.backends.cudnn, "is_available", lambda: True)
    monkeypatch.setattr("importlib.metadata.version", lambda name: "9.10.2.21")
    assert clorch.backends.cudnn.version() == 91002


def test_what_is_absent_is_refused():
    fail_alike(lambda lib: setattr(lib.backends.quantized, "engine", "other"))
    fail_alike(lambda lib: lib.set_flush_denormal(1))
    assert not clorch.set_flush_denormal(True) and not clorch.onnx.is_in_onnx_export()
    with pytest.raises(NotImplementedError, match="not the parts of PyTorch's exporters"):
        clorch.onnx.InputObserver()


def test_thread_count_is_one_in_a_worker():
    loader = clorch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda batch: clorch.get_num_threads())
    assert list(loader) == [1]

"""Functions that few programs call, and that PyTorch's op database leaves out."""

import math
import warnings

import pytest
import torch

import clorch
from tests.oracle import agree, fail_alike, sample, with_gradients

COLD = {"executors": ("cold",)}


def test_fake_quantization():
    def body(lib):
        x, scales = sample(lib, 5, 3, 4, grad=True), lib.tensor([0.1, 0.02, 0.5])
        zeros = lib.tensor([0, 3, -2], dtype=lib.int32)
        results = [
            lib.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 7),
            lib.fake_quantize_per_tensor_affine(x, scales[:1], zeros[1:2], 0, 15),
            lib.fake_quantize_per_channel_affine(x, scales, zeros, 1, -8, 7),
            lib.fake_quantize_per_channel_affine(x, scales, zeros + 0.4, 1, -8, 7),
        ]
        edges = lib.tensor([0.05, 0.15, 0.25, math.nan, math.inf])
        return [with_gradients(lib, each, x) for each in results], lib.fake_quantize_per_tensor_affine(
            edges, 0.1, 1, 0, 255
        )

    agree(body)


def test_float8():
    def body(lib):
        values = lib.tensor([0, -2, 0.3, 0.75, 1.5, 3, 6, 1e3, 1e6, math.inf])
        kinds = lib.float8_e4m3fnuz, lib.float8_e5m2fnuz, lib.float8_e8m0fnu
        converted = [(values.to(kind).view(lib.uint8), kind.is_signed, lib.finfo(kind).max) for kind in kinds]
        a, b = sample(lib, 4, 16).to(lib.float8_e4m3fn), sample(lib, 16, 16).to(lib.float8_e4m3fn).T
        return (
            converted,
            lib._scaled_mm(a, b, lib.tensor(0.5), lib.tensor(3.0), sample(lib, 16), out_dtype=lib.float32),
            lib._scaled_mm(a, b, sample(lib, 4, 1), sample(lib, 1, 16), out_dtype=lib.float32),
            lib._scaled_mm(a, b, lib.ones(1), lib.ones(1)).float(),
        )

    agree(body)


def test_safe_softmax():
    def body(lib):
        x = lib.tensor([[-math.inf, -math.inf], [1, -math.inf], [1, 2]], requires_grad=True)
        return with_gradients(lib, lib.ops.aten._safe_softmax(x, 1), x)

    agree(body)


@pytest.mark.parametrize("largest", [None, False])
@pytest.mark.parametrize("generalized", [False, True])
def test_lobpcg(largest, generalized):
    def body(lib):
        a, b = (sample(lib, 2, 9, 9, dtype="float64", seed=seed) for seed in (0, 1))
        a, b = a @ a.mT + lib.eye(9), b @ b.mT + 9 * lib.eye(9)
        values, vectors = lib.lobpcg(a, 2, b if generalized else None, largest=largest, tol=1e-12)
        return values, vectors * vectors[..., :1, :].sign(), lib.rand(2)

    agree(body, tolerance=1e-6, **COLD)


def test_lobpcg_has_the_gradient_of_what_it_computes():
    a = sample(clorch, 3, 3, dtype="float64")
    with clorch.executor("cold"):
        assert clorch.autograd.gradcheck(lambda a: clorch.lobpcg(a)[0], (a @ a.T).requires_grad_())


@pytest.mark.parametrize("options", [{}, {"scramble": True}, {"scramble": True, "seed": 5}])
def test_sobol(options):
    def body(lib):
        engine = lib.quasirandom.SobolEngine(40, **options)
        first = (
            engine.draw_base2(2),
            engine.draw(3, out=lib.empty(0)),
            engine.fast_forward(1000).draw(30, dtype=lib.float64),
        )
        return first, engine.num_generated, engine.reset().draw(), repr(engine), lib.rand(2)

    agree(body, **COLD)


def test_from_file(tmp_path):
    def body(lib):
        path = tmp_path / lib.__name__
        lib.from_file(str(path), True, 4, dtype=lib.int16).copy_(lib.arange(4))
        private = lib.from_file(str(path), size=3, dtype=lib.int16).add_(1)
        return private, path.read_bytes(), lib.from_file(str(path))

    agree(body)
    fail_alike(lambda lib: lib.from_file(str(tmp_path / "torch"), size=100), "but the tensor needs")
    fail_alike(lambda lib: lib.from_file(str(tmp_path / "absent"), size=1), "unable to open")


@pytest.mark.filterwarnings("ignore:non-inplace")
def test_questions_about_layout():
    def body(lib):
        x = sample(lib, 2, 3)
        shapes = (2, 3, 4, 5), (2, 1, 3, 4), (2, 3, 1, 1), (1, 3, 4, 1)
        tensors = [lib.empty(shape).to(memory_format=lib.channels_last) for shape in shapes]
        tensors += [lib.empty(shape) for shape in shapes] + [
            x.T,
            x[0].expand(2, 3),
            lib.empty(3, 1, 2).permute(2, 1, 0),
        ]
        facts = lib.get_device(x), x.is_distributed(), x.T.dim_order(ambiguity_check=True)
        restrided = lib.as_strided_(x.clone(), (2, 2), (1, 2))
        return [each.dim_order() for each in tensors], facts, x.T.resize(6), x.resize_as(x.T), restrided

    agree(body, **COLD)


def test_symbolic_helpers_take_plain_numbers():
    def body(lib):
        lib._check(True)
        lib._assert(lib.tensor(True), "unused")
        numbers = lib.sym_int(-2.7), lib.sym_float(2), lib.sym_max(3, 2.0), lib.sym_min(1, 2), lib.sym_not(True)
        more = lib.sym_sum([1, 2]), lib.sym_sqrt(4), lib.sym_ite(False, 1, 2), isinstance(1, lib.SymInt | lib.SymBool)
        return repr((numbers, more)), lib.cond(False, lib.sin, lib.cos, (sample(lib, 2),))

    agree(body, **COLD)


def test_control_flow_on_tensors():
    x = clorch.tensor(3.0, requires_grad=True)
    count, power = clorch.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * x), (clorch.tensor(0), x))
    clorch.cond(power > 0, clorch.neg, clorch.exp, (power,)).backward()
    assert (count.item(), power.item(), x.grad.item()) == (2, 27, -27)


def test_debug_modes():
    def body(lib):
        seen = []
        for mode in ("warn", 2, "default"):
            lib.set_deterministic_debug_mode(mode)
            flags = lib.are_deterministic_algorithms_enabled(), lib.is_deterministic_algorithms_warn_only_enabled()
            seen.append((lib.get_deterministic_debug_mode(), flags))
        lib.set_warn_always(True)
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                lib.chain_matmul(lib.eye(2)), lib.chain_matmul(lib.eye(2))
        finally:
            lib.set_warn_always(False)
        return seen, len(caught)

    agree(body, **COLD)


@pytest.mark.parametrize(
    ("pattern", "lengths"),
    [
        ("b (h d) n -> b h n d", {"h": 2}),
        ("b ... -> (...) b", {}),
        ("... n -> n 1 ... ()", {}),
        ("a b c -> (c a) b", {}),
    ],
)
def test_rearrange(pattern, lengths):
    agree(lambda lib: lib.func.rearrange(list(sample(lib, 3, 4, 5)), pattern, **lengths), **COLD)


def test_functional_helpers():
    def body(lib):
        model = lib.func.replace_all_batch_norm_modules_(lib.nn.Sequential(lib.nn.BatchNorm1d(3)))
        x = sample(lib, 2, 4, 3)
        return list(model.state_dict()), lib.vmap(model)(x), lib.func.functionalize(lambda y: y.add_(1) * 2)(x), x

    agree(body, **COLD)
    assert set(clorch.functional.__all__) == {*torch.functional.__all__, "F", "Tensor"}
    assert clorch.torch_version.TorchVersion("2.10.0") > (2, 9)


@pytest.mark.filterwarnings("ignore:non-inplace")
@pytest.mark.parametrize(
    "call",
    [
        lambda lib, x: lib.eig(x),
        lambda lib, x: x.solve(x),
        lambda lib, x: x.resize(4, 2),
        lambda lib, x: x[:1].dim_order(ambiguity_check=True),
        lambda lib, x: lib._check(1),
        lambda lib, x: lib._check_index(False, lambda: "why"),
        lambda lib, x: lib._check_is_size(-1),
        lambda lib, x: lib._check_tensor_all(x > 0),
        lambda lib, x: lib._assert(False, "why"),
        lambda lib, x: lib.sym_ite(True, 1, 2.0),
        lambda lib, x: lib.sym_constrain_range(5, max=3),
        lambda lib, x: lib.cond(x > 0, lib.sin, lib.cos, (x,)),
        lambda lib, x: lib.set_deterministic_debug_mode(3),
        lambda lib, x: lib.lobpcg(lib.eye(5), 2),
        lambda lib, x: lib.quasirandom.SobolEngine(0),
        lambda lib, x: lib.quasirandom.SobolEngine(2).fast_forward(3).draw_base2(1),
        lambda lib, x: lib.fake_quantize_per_tensor_affine(x, 0.1, 300, 0, 255),
        lambda lib, x: lib.fake_quantize_per_channel_affine(x, lib.ones(3), lib.zeros(3), 0, 0, 255),
        lambda lib, x: lib._scaled_mm(x.to(lib.float8_e4m3fn), x.T.to(lib.float8_e4m3fn), lib.ones(3), lib.ones(1)),
        lambda lib, x: x.to(lib.float8_e4m3fnuz) + x,
        lambda lib, x: lib.func.rearrange(x, "a b -> a"),
        lambda lib, x: lib.func.rearrange(x, "a b c -> a b c"),
        lambda lib, x: lib.func.rearrange(x, "a a -> a a"),
    ],
)
def test_bad_calls(call):
    fail_alike(lambda lib: call(lib, sample(lib, 2, 3)))


def test_scaled_product_refuses_float32():
    """The type of PyTorch's error depends on the processor."""
    with pytest.raises(ValueError, match="expected float8"):
        clorch._scaled_mm(clorch.ones(2, 2), clorch.ones(2, 2), clorch.ones(1), clorch.ones(1))

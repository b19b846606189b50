"""Dynamic quantization gives PyTorch's numbers from weights that are really small."""

import copy
import gc
import io
import pickle
import tracemalloc
from pathlib import Path

import pytest
import torch

import clorch
from clorch import nn
from tests.oracle import agree, assert_matches, fail_alike, sample

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*deprecated"),
    pytest.mark.skipif(torch.backends.quantized.engine != "x86", reason="PyTorch's other engines round otherwise"),
]

CONFIGS = ["default_dynamic_qconfig", "per_channel_dynamic_qconfig", "float16_dynamic_qconfig"]
FORMAT_1 = Path(__file__).with_name("quantized_format_1.pt")
COLD = {"executors": ["cold"]}
on_each_executor = pytest.mark.parametrize("executor", ["cold", pytest.param("hot", marks=pytest.mark.long)])


@pytest.fixture(autouse=True)
def inference():
    """Otherwise PyTorch's results may require a gradient, which it cannot give."""
    with torch.no_grad():
        yield


def quantized(lib, layer, config="default_dynamic_qconfig"):
    spec = {"0": getattr(lib.ao.quantization, config)}
    return lib.ao.quantization.quantize_dynamic(lib.nn.Sequential(layer), spec)[0]


def zoo(lib):
    layers = lib.nn
    inner = layers.Sequential(layers.Linear(3, 4, bias=False), layers.ReLU(), layers.Linear(4, 2))
    return layers.ModuleDict(
        {
            "head": layers.Linear(3, 2),
            "inner": inner,
            "lstm": layers.LSTM(3, 2, 2, batch_first=True, dropout=0.5, bidirectional=True),
            "gru": layers.GRU(3, 2),
            "cells": layers.ModuleList(
                [layers.LSTMCell(3, 2), layers.GRUCell(3, 2), layers.RNNCell(3, 2, True, "relu")]
            ),
            "others": layers.ModuleList([layers.RNN(3, 2), layers.MultiheadAttention(4, 2)]),
        }
    )


def outputs(lib, model):
    x = sample(lib, 2, 4, 3)
    return [model[name](x) for name in ("head", "inner", "lstm", "gru")]


@pytest.mark.parametrize("config", CONFIGS)
@on_each_executor
def test_linear(config, executor):
    def body(lib):
        layer = quantized(lib, lib.nn.Linear(20, 7), config)
        return [layer(sample(lib, *shape)) for shape in ((2, 3, 20), (1, 20), (0, 20))]

    agree(body, executors=[executor], tolerance=1e-6 if "float16" in config else 1e-30)


def test_ranges_and_ties_round_as_in_pytorch():
    def body(lib):
        layer, x = quantized(lib, lib.nn.Linear(64, 5)), sample(lib, 4, 64)
        step = (3.21 + 1.2345) / 127
        ties = ((lib.arange(256.0).double().reshape(4, 64) % 110 - 29.5) * step + 1e-7 * x).float()
        ties[0, :2] = lib.tensor([-1.2345, 3.21])
        symmetric = [x.clamp(-limit, limit) for limit in (1.0, 0.3, 0.7, 1.1, 1e-3)]
        return [layer(each) for each in (ties, *symmetric, x.abs() + 1, -x.abs(), x * 0, x * 1e-4, x * 1e20)]

    agree(body, tolerance=1e-30)


@pytest.mark.parametrize("config", CONFIGS)
def test_a_weight_of_several_blocks(config):
    agree(lambda lib: quantized(lib, lib.nn.Linear(600, 200), config)(sample(lib, 3, 600)), **COLD)


@pytest.mark.parametrize("config", CONFIGS)
def test_weight_gives_the_values_that_are_held(config):
    def body(lib):
        layer = lib.nn.Linear(9, 4)
        layer.weight.data[1], layer.weight.data[2, 0] = 0, 1e5 if "float16" in config else -1
        return quantized(lib, layer, config).weight().dequantize().detach(), lib.dequantize(lib.ones(2).half())

    agree(body, tolerance=1e-30, **COLD)


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@on_each_executor
def test_packed_stacks(kind, config, executor):
    def body(lib):
        layer = quantized(lib, getattr(lib.nn, kind)(4, 4, 2, bidirectional=True), config)
        packed = lib.nn.utils.rnn.pack_padded_sequence(sample(lib, 5, 3, 4), [2, 5, 3], enforce_sorted=False)
        state = sample(lib, 4, 3, 4) * lib.tensor([[3.0], [1], [1]])  # The shortest sequence has the widest range.
        return layer(packed, (state, -state) if kind == "LSTM" else state)

    agree(body, executors=[executor])


def test_padded_stacks():
    agree(lambda lib: quantized(lib, lib.nn.LSTM(3, 4, batch_first=True))(sample(lib, 2, 5, 3)))
    agree(lambda lib: outputs(lib, lib.quantization.quantize_dynamic(zoo(lib))), **COLD)


def test_layers_that_pytorch_refuses_for_having_no_bias():
    for layer in (nn.GRU(3, 4, bias=False), nn.LSTMCell(3, 4, bias=False)):
        x = sample(clorch, 5, 3)
        clorch.testing.assert_close(quantized(clorch, layer)(x), layer(x), rtol=0, atol=0.02, check_stride=False)


@on_each_executor
def test_a_nan_spreads_and_no_gradient_does(executor):
    with clorch.executor(executor):
        result = quantized(clorch, nn.Linear(2, 2))(clorch.tensor([[1, 2], [3, clorch.nan]], requires_grad=True))
        assert result.isnan().all() and not result.requires_grad


def test_the_engine_is_pytorchs_default():
    agree(lambda lib: lib.backends.quantized.engine, **COLD)
    with pytest.raises(RuntimeError, match="qnnpack"):
        clorch.backends.quantized.engine = "qnnpack"


def test_dropout_between_layers_in_training_mode():
    agree(lambda lib: quantized(lib, lib.nn.LSTM(3, 4, 2, dropout=0.5)).train()(sample(lib, 5, 2, 3)), **COLD)


@pytest.mark.parametrize("kind", ["LSTMCell", "GRUCell", "RNNCell"])
@on_each_executor
def test_cells(kind, executor):
    def body(lib):
        cell, x = quantized(lib, getattr(lib.nn, kind)(6, 4)), sample(lib, 3, 6)
        return cell(x, cell(x))

    agree(body, executors=[executor])


@pytest.mark.parametrize(
    "options",
    [
        "",
        "dtype=lib.float16",
        "{lib.nn.Linear}",
        "{'inner', lib.nn.GRU}",
        "{'inner.2', lib.nn.RNN}",
        "{'': q.per_channel_dynamic_qconfig, 'inner': None, 'inner.0': q.float16_dynamic_qconfig}",
        "{lib.nn.Linear: q.default_dynamic_qconfig, 'head': None}",
        "mapping={lib.nn.LSTM: lib.nn.quantized.dynamic.LSTM}",
    ],
)
def test_what_is_chosen_and_how_it_prints(options):
    def body(lib):
        model = zoo(lib)
        small = eval(f"q.quantize_dynamic(model, {options})", {"q": lib.quantization, "lib": lib, "model": model})
        left = [hasattr(each, "qconfig") for each in small.modules()]
        return repr(small), repr(model), small.training, model.training, any(left), lib.rand(2)

    agree(body, **COLD)


def test_inplace_keeps_hooks_and_takes_a_class_of_the_users():
    def body(lib):
        class Doubling(lib.ao.nn.quantized.dynamic.Linear):
            def forward(self, x):
                return 2 * super().forward(x)

        model = lib.nn.Sequential(lib.nn.Linear(3, 2))
        model[0].register_forward_pre_hook(lambda module, args: args[0] + 1)
        model[0].register_forward_hook(lambda module, args, result: -result)
        small = lib.quantization.quantize_dynamic(model, mapping={lib.nn.Linear: Doubling}, inplace=True)
        return small is model, repr(small), model(sample(lib, 2, 3))

    agree(body, **COLD)


@pytest.mark.parametrize(
    ("call", "match"),
    [
        ("q.quantize_dynamic(zoo(lib), dtype=lib.int8)", "dtype"),
        ("q.quantize_dynamic(zoo(lib), {'head'}, lib.int8)", "dtype"),
        ("quantized(lib, lib.nn.Linear(3, 2))(lib.ones(2, 4))", "3 features"),
        ("quantized(lib, lib.nn.Linear(3, 2))(lib.ones(2, 3).double())", "float32"),
        ("quantized(lib, lib.nn.LSTM(3, 2))(lib.ones(1, 2, 3).double())", "float32"),
        ("quantized(lib, lib.nn.GRU(3, 2))(lib.ones(1, 2, 3), lib.ones(1, 3, 2))", "hidden size"),
        ("quantized(lib, lib.nn.GRUCell(3, 2))(lib.ones(2, 3), lib.ones(3, 2))", "hidden state"),
        ("quantized(lib, lib.nn.LSTM(3, 4, proj_size=2))(lib.ones(1, 2, 3))", "proj_size"),
        ("lib.nn.quantized.dynamic.Linear.from_float(lib.nn.Linear(3, 2))", "qconfig"),
        ("lib.nn.quantized.dynamic.LSTM.from_float(lib.nn.GRU(3, 2))", "nn.LSTM"),
    ],
)
def test_bad_input(call, match):
    fail_alike(lambda lib: eval(call, globals() | {"lib": lib, "q": lib.quantization}), match)


def test_a_refusal_leaves_the_model_as_it_was():
    q, model = clorch.quantization, nn.Sequential(nn.Linear(3, 2), nn.Embedding(3, 2), nn.Linear(2, 2))
    model[2].weight.data[0, 0], before = float("nan"), repr(model)
    with pytest.raises(NotImplementedError, match=r"'1' \(Embedding\)"):
        q.quantize_dynamic(model, {""}, inplace=True)
    with pytest.raises(NotImplementedError, match="embeddings"):
        q.quantize_dynamic(model, dtype=clorch.quint8, inplace=True)
    with pytest.raises(NotImplementedError, match="default_dynamic_qconfig"):
        q.quantize_dynamic(model, {"0": q.QConfig(None, q.MinMaxObserver)}, inplace=True)
    with pytest.raises(AttributeError, match="set or a dict"):
        q.quantize_dynamic(model, [nn.Linear])
    with pytest.raises(AssertionError, match="NaN"):
        q.quantize_dynamic(model, inplace=True)
    with pytest.raises(NotImplementedError, match="static"):
        q.prepare(model)
    assert repr(model) == before and model.training and not hasattr(model[0], "qconfig")


def saved(thing):
    clorch.save(thing, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize(("dtype", "width"), [(clorch.qint8, 1), (clorch.float16, 2)])
def test_the_weights_are_small_in_memory_and_on_disk(dtype, width):
    def make():
        model = nn.ModuleList([nn.Linear(256, 1024), nn.LSTM(256, 128)])
        clorch.quantization.quantize_dynamic(model, dtype=dtype, inplace=True)
        model[0](clorch.ones(1, 256)).tolist(), model[1](clorch.ones(2, 1, 256))[0].tolist()
        return model

    least = width * (256 * 1024 + 512 * (256 + 128))
    with clorch.executor("cold"):
        make()  # Imports and plans take memory too.
        tracemalloc.start()
        try:
            model = make()
            gc.collect(0)
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert least < held < 1.25 * least
    assert least < len(saved(model.state_dict()).getvalue()) < 1.05 * least


@pytest.mark.parametrize("config", CONFIGS)
def test_copies_and_files_give_the_same_numbers(config):
    model = clorch.quantization.quantize_dynamic(zoo(clorch), {"": getattr(clorch.quantization, config)})
    loaded = clorch.quantization.quantize_dynamic(zoo(clorch), {""}, model["gru"].dtype)
    loaded.load_state_dict(dict(clorch.load(saved(model.state_dict()), weights_only=True)))
    whole = clorch.load(saved(model), weights_only=False)
    for each in (loaded, whole, pickle.loads(pickle.dumps(model)), copy.deepcopy(model).half().float()):
        assert repr(each) == repr(model)
        clorch.testing.assert_close(outputs(clorch, each), outputs(clorch, model), rtol=0, atol=0)


def stored(lib):
    lib.manual_seed(1)
    return lib.quantization.quantize_dynamic(lib.nn.ModuleList([lib.nn.Linear(3, 2), lib.nn.GRU(3, 2)]))


def test_the_first_format_still_loads():
    model = clorch.quantization.quantize_dynamic(nn.ModuleList([nn.Linear(3, 2), nn.GRU(3, 2)]))
    model.load_state_dict(clorch.load(FORMAT_1, weights_only=True))
    for ours, theirs in zip(model, stored(torch), strict=True):
        assert_matches(ours(sample(clorch, 2, 2, 3)), theirs(sample(torch, 2, 2, 3)))


def test_other_formats_are_refused():
    model = stored(clorch)
    for name, value, match in [
        ("format", clorch.tensor(2), "format is 2"),
        ("weight", clorch.ones(2, 3), "same dtype"),
    ]:
        with pytest.raises(RuntimeError, match=match):
            model.load_state_dict(model.state_dict() | {f"0._packed_params.{name}": value})
    torch.save(stored(torch)[:1].state_dict(), file := io.BytesIO())
    with pytest.raises(NotImplementedError, match="quantized"):
        clorch.load(io.BytesIO(file.getvalue()))


def test_under_jit_with_weights_loaded_later():
    model, x = quantized(clorch, nn.Linear(3, 2)), sample(clorch, 2, 3)
    compiled = clorch.jit(model)
    assert compiled(x).tolist() == model(x).tolist()
    model.load_state_dict((other := quantized(clorch, nn.Linear(3, 2))).state_dict())
    assert compiled(x).tolist() == other(x).tolist()

import threading

import pytest
import torch

import clorch
from clorch._runtime.record.threads import this_thread
from clorch.amp._rules import RULES
from tests.oracle import TOLERANCES, agree, fail_alike, sample

# Each takes the library, its functional module and a 4 by 4 matrix.
CALLS = {
    "matmul": lambda lib, F, x: x @ x.float(),
    "mm": lambda lib, F, x: lib.mm(x, mat2=x.float()),
    "bmm": lambda lib, F, x: lib.bmm(x[None], x[None]),
    "dot": lambda lib, F, x: lib.dot(x[0], x[1]),
    "mv": lambda lib, F, x: lib.mv(x, x[0]),
    "linear": lambda lib, F, x: F.linear(x, x.float(), bias=x[0].float()),
    "conv1d": lambda lib, F, x: F.conv1d(x[None], x[:, :, None].float()),
    "conv2d": lambda lib, F, x: F.conv2d(x[None, None], weight=x[None, None, :2].float(), bias=x[0, :1]),
    "attention": lambda lib, F, x: F.scaled_dot_product_attention(*[x[None, None]] * 2, x[None, None].float()),
    "cross_entropy": lambda lib, F, x: F.cross_entropy(x, lib.arange(4)),
    "soft_cross_entropy": lambda lib, F, x: F.cross_entropy(x, x.detach().abs()),
    "nll_loss": lambda lib, F, x: F.nll_loss(x, lib.arange(4)),
    "mse_loss": lambda lib, F, x: F.mse_loss(x, x.t()),
    "l1_loss": lambda lib, F, x: F.l1_loss(x, x.t() + 1),
    "bce": lambda lib, F, x: F.binary_cross_entropy(x.sigmoid(), (x > 0).float()),
    "bce_with_logits": lambda lib, F, x: F.binary_cross_entropy_with_logits(x, (x > 0).to(x.dtype)),
    "softmax": lambda lib, F, x: F.softmax(x, -1),
    "log_softmax": lambda lib, F, x: F.log_softmax(x, -1),
    "layer_norm": lambda lib, F, x: F.layer_norm(x, (4,), x[0].float(), x[1].float()),
    "batch_norm": lambda lib, F, x: F.batch_norm(x, lib.zeros(4), lib.ones(4), x[0].float(), x[1].float(), True),
    "sum": lambda lib, F, x: x.sum(0),
    "reflect": lambda lib, F, x: F.pad(x, (1, 1), "reflect"),
    "circular": lambda lib, F, x: F.pad(x, (1, 1), "circular"),
    "exp": lambda lib, F, x: x.exp(),
    "cat": lambda lib, F, x: lib.cat([x, x]),
    "stack": lambda lib, F, x: lib.stack((x, x.float())),
    "double": lambda lib, F, x: x.double() @ x.double(),
    "integer": lambda lib, F, x: x.long() @ x.long(),
    "out": lambda lib, F, x: lib.mm(x.detach(), x.detach(), out=x.new_empty(4, 4)),
}


@pytest.mark.parametrize("name", CALLS)
def test_cpu_rules(name):
    def body(lib):
        results = []
        for region, given in [("bfloat16", "float32"), ("bfloat16", "bfloat16"), ("float16", "float32")]:
            x = sample(lib, 4, 4, dtype=given, grad=True)
            with lib.autocast("cpu", getattr(lib, region)):
                results.append(CALLS[name](lib, lib.nn.functional, x))
        return results

    agree(body, executors=["cold"])


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("RNN", "float32"),
        ("GRU", "float32"),
        ("GRU", "bfloat16"),
    ],
)
def test_recurrent_layers(kind, dtype):
    def body(lib):
        layer = getattr(lib.nn, kind)(3, 4)
        with lib.autocast("cpu"):
            return layer(sample(lib, 2, 2, 3, dtype=dtype))

    agree(body, tolerance=TOLERANCES["torch.bfloat16"][0])


def test_an_lstm_runs_in_the_lower_precision():
    # PyTorch's own needs a processor with bfloat16 instructions, so it cannot be the oracle.
    layer, x = clorch.nn.LSTM(3, 4), sample(clorch, 2, 2, 3)
    with clorch.autocast("cpu"):
        output = layer(x)[0]
    assert output.dtype is clorch.bfloat16
    assert (output - layer(x)[0]).abs().max() < TOLERANCES["torch.bfloat16"][1]


def test_gradients_reach_float32_weights():
    def body(lib):
        weight, x = sample(lib, 4, 4, grad=True), sample(lib, 2, 4)
        with lib.autocast("cpu"):
            loss = lib.nn.functional.mse_loss(x @ weight @ weight, x)
        loss.backward()
        return loss, weight.grad

    agree(body)


def test_a_converted_weight_is_never_stale():
    weight = clorch.ones(1, 1, requires_grad=True)
    with clorch.autocast("cpu"):
        with clorch.no_grad():
            assert (weight @ weight).item() == 1
        assert (weight @ weight).requires_grad
        with clorch.no_grad():
            weight += 1
        assert (weight @ weight).item() == 4


def settings(lib):
    flags = lib.is_autocast_enabled("cpu"), lib.is_autocast_enabled(), lib.is_autocast_cache_enabled()
    return flags, lib.get_autocast_dtype("cpu"), lib.get_autocast_dtype("cuda"), (lib.eye(2) @ lib.eye(2)).dtype


def test_nesting_decorating_threads_and_exceptions():
    def body(lib):
        seen = []
        with pytest.raises(KeyError), lib.amp.autocast("cpu", lib.float16, cache_enabled=False):
            seen.append(lib.autocast("cpu", enabled=False)(settings)(lib))
            seen.append(lib.autocast("cpu")(settings)(lib))
            with lib.autocast("cuda", lib.bfloat16, enabled=False):
                seen.append(settings(lib))
            thread = threading.Thread(target=lambda: seen.append(settings(lib)))
            thread.start()
            thread.join()
            raise KeyError
        lib.set_autocast_enabled("cpu", True)
        seen.append(settings(lib))
        lib.set_autocast_enabled("cpu", False)
        return seen, settings(lib)

    agree(body, executors=["cold"])
    assert this_thread().autocast is None


def test_cuda_rules_leave_cpu_tensors_alone():
    def body(lib):
        lib.set_autocast_enabled(True)
        try:
            return settings(lib), lib.ones(2, dtype=lib.float16).exp()
        finally:
            lib.set_autocast_enabled(False)

    agree(body, executors=["cold"])


@pytest.mark.parametrize(("device_type", "key"), [("cpu", "AutocastCPU"), ("cuda", "AutocastCUDA")])
def test_the_tables_name_the_ops_that_pytorch_autocasts(device_type, key):
    overloads = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    theirs = {name[6:].split(".")[0] for name in overloads if torch._C._dispatch_has_kernel_for_dispatch_key(name, key)}
    theirs = {name.removeprefix("linalg_").removeprefix("fft_") for name in theirs}
    # These go by other names inside PyTorch, or reach a rule through the ops that they are made of.
    renamed = {"cross_entropy", "grid_sample", "interpolate", "convolution", "lstm_layer", "gru_layer", "rnn_layer"}
    renamed |= {"rnn", "pad_from_edges", "native_group_norm"}
    assert {name for name, rule in RULES[device_type].items() if rule.name != "UNCHANGED"} - renamed <= theirs
    public = {name for name in theirs if hasattr(torch.Tensor, name) or hasattr(torch.nn.functional, name)}
    assert {name for name in public if not name.startswith(("_", "upsample"))} <= set(RULES[device_type])


@pytest.mark.parametrize("cast_inputs", [None, "float32"])
def test_custom_forward_and_backward(cast_inputs):
    def body(lib):
        class Context:
            pass

        @lib.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs and getattr(lib, cast_inputs))
        def forward(ctx, pair):
            return pair[0] @ pair[1]

        ctx, x = Context(), sample(lib, 2, 2, dtype="bfloat16")
        with lib.autocast("cpu"):
            result = forward(ctx, (x, x))
        return result, lib.amp.custom_bwd(lambda ctx: settings(lib), device_type="cpu")(ctx)

    agree(body, executors=["cold"])


@pytest.mark.parametrize("lib", [torch, clorch])
def test_an_unsupported_dtype_disables_the_region(lib):
    with pytest.warns(UserWarning, match="Disabling autocast"), lib.autocast("cpu", lib.float64):
        assert not lib.is_autocast_enabled("cpu")


@pytest.mark.parametrize("device_type", ["gpu", "meta", 0])
def test_bad_device_types(device_type):
    fail_alike(lambda lib: lib.autocast(device_type))

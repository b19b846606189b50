import copy
import importlib
import inspect
import io
import itertools

import pytest
import torch

import clorch
from tests.oracle import agree, assert_matches, fail_alike, sample, with_gradients

pytestmark = pytest.mark.filterwarnings("ignore:.*nested.tensor", "ignore:.*(see no key|will produce NaNs)")


def padding(lib, *rows):
    return lib.tensor([[mark == "x" for mark in row] for row in rows])


def attention_package(lib):
    importlib.import_module(f"{lib.__name__}.nn.attention.bias")
    return lib.nn.attention


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_first": True, "dropout": 0.3},
        {"kdim": 3, "vdim": 5, "bias": False, "dropout": 0.2},
        {"add_bias_kv": True, "add_zero_attn": True, "batch_first": True},
    ],
    ids=str,
)
def test_multi_head_attention(options):
    def body(lib):
        layer = lib.nn.MultiheadAttention(4, 2, **options)
        seen = [repr(layer), layer.state_dict()]
        for batch, need_weights in itertools.product([(2,), ()], [True, False]):
            query, key, value = (
                sample(lib, *((*batch, length) if layer.batch_first else (length, *batch)), width, grad=True, seed=seed)
                for seed, (length, width) in enumerate([(3, 4), (5, layer.kdim), (5, layer.vdim)])
            )
            hidden = padding(lib, "...xx", "x....")
            mask = lib.ones(3, 5, dtype=lib.bool).triu(2)
            output, weights = layer(query, key, value, hidden if batch else hidden[0], need_weights, mask, bool(batch))
            seen += [with_gradients(lib, output, query, key, value, *layer.parameters()), weights]
        return seen

    agree(body, executors=["cold"])


def test_strides_of_self_attention_in_training_and_inference():
    def body(lib):
        layer, input = lib.nn.MultiheadAttention(4, 2, batch_first=True), sample(lib, 2, 3, 4)
        trained = layer(input, input, input)
        with lib.no_grad():
            return trained, layer.eval()(input, input, input)

    agree(body, strides=True)


def test_merge_masks():
    def body(lib):
        layer, query = lib.nn.MultiheadAttention(4, 2, batch_first=True), sample(lib, 2, 3, 4)
        masks = itertools.product([None, sample(lib, 3, 3), sample(lib, 4, 3, 3)], [None, sample(lib, 2, 3)])
        return [layer.merge_masks(*pair, query) for pair in masks]

    agree(body, executors=["cold"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_first": True, "activation": "gelu"},
        {"batch_first": True, "norm_first": True, "bias": False, "layer_norm_eps": 0.1},
    ],
    ids=str,
)
def test_transformer_trains_with_the_same_dropout(options):
    def body(lib):
        model = lib.nn.Transformer(8, 2, 2, 2, 6, 0.2, **options)
        src, tgt = (sample(lib, *((2, n) if model.batch_first else (n, 2)), 8, grad=True) for n in (4, 3))
        hidden, causal = padding(lib, "..xx", "...."), model.generate_square_subsequent_mask(3)
        masks = {"tgt_mask": causal, "src_key_padding_mask": hidden, "memory_key_padding_mask": hidden}
        trained = with_gradients(lib, model(src, tgt, **masks), src, tgt, *model.parameters())
        unbatched = model(sample(lib, 4, 8), sample(lib, 3, 8), tgt_mask=causal, tgt_is_causal=True)
        with lib.no_grad():
            return repr(model), model.state_dict(), trained, unbatched, model.eval()(src, tgt, **masks)

    agree(body, executors=["cold"])


def test_layers_take_a_module_as_activation_and_keep_it_when_copied():
    def body(lib):
        nn, input = lib.nn, sample(lib, 3, 2, 4)
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, activation=nn.Tanh()), 2)
        decoder = nn.TransformerDecoderLayer(4, 2, 6, activation=nn.ReLU())
        return repr(encoder), repr(decoder), copy.deepcopy(decoder)(input, encoder(input))

    agree(body, executors=["cold"])


@pytest.mark.parametrize(
    ("layer_options", "options"),
    [
        ({}, {}),
        ({}, {"mask_check": False}),
        ({}, {"enable_nested_tensor": False}),
        ({"norm_first": True}, {}),
        ({"nhead": 1}, {}),
        ({"activation": abs}, {}),
    ],
    ids=str,
)
def test_padded_positions_in_inference(layer_options, options):
    def body(lib):
        layer = lib.nn.TransformerEncoderLayer(4, **{"nhead": 2, **layer_options}, dim_feedforward=6, batch_first=True)
        encoder, src = lib.nn.TransformerEncoder(layer, 2, **options).eval(), sample(lib, 2, 4, 4)
        trailing, scattered = padding(lib, "..xx", "...x"), padding(lib, ".x..", "x..x")
        seen = [encoder.use_nested_tensor, encoder(src, src_key_padding_mask=trailing)]
        with lib.no_grad():
            seen += [encoder(src, src_key_padding_mask=mask) for mask in (trailing, scattered)]
            seen.append(encoder(src, lib.zeros(4, 4, dtype=lib.bool), trailing))
            lib.backends.mha.set_fastpath_enabled(False)
            try:
                return seen, encoder(src, src_key_padding_mask=trailing)
            finally:
                lib.backends.mha.set_fastpath_enabled(True)

    agree(body, executors=["cold"])


def test_padding_that_is_cut_may_hold_anything():
    def body(lib):
        encoder = lib.nn.Transformer(4, 2, 1, 0, 6, batch_first=True).encoder.eval().requires_grad_(False)
        hidden = padding(lib, ".xx", "xxx")
        return encoder(sample(lib, 2, 3, 4).masked_fill(hidden[..., None], lib.nan), src_key_padding_mask=hidden)

    agree(body)


@pytest.mark.xfail(reason="PyTorch's fused inference layer takes any nonzero entry of a float mask to mean hidden")
def test_float_mask_in_inference():
    def body(lib):
        layer = lib.nn.TransformerEncoderLayer(4, 2, 6, batch_first=True).eval().requires_grad_(False)
        return layer(sample(lib, 2, 3, 4), sample(lib, 3, 3).triu(1))

    agree(body, executors=["cold"])


@pytest.mark.parametrize(("writer", "reader"), [(torch, clorch), (clorch, torch)])
def test_whole_models_cross_between_the_libraries(writer, reader):
    model, file = writer.nn.Transformer(4, 2, 1, 1, 6).eval(), io.BytesIO()
    writer.save(model, file)
    loaded = reader.load(io.BytesIO(file.getvalue()), weights_only=False)
    results = {lib: each(*[sample(lib, 3, 2, 4)] * 2) for lib, each in [(writer, model), (reader, loaded)]}
    assert_matches(results[clorch], results[torch])


def test_causal_biases():
    def body(lib):
        bias, attend, seen = attention_package(lib).bias, lib.nn.functional.scaled_dot_product_attention, []
        for make, (queries, keys) in itertools.product(
            [bias.causal_upper_left, bias.causal_lower_right], [(2, 4), (3, 3), (4, 2)]
        ):
            query, key = sample(lib, 1, 2, queries, 4, grad=True), sample(lib, 1, 2, keys, 4, seed=1)
            mask = make(queries, keys)
            seen += [repr(mask), attend(query, key, key, attn_mask=mask, scale=0.3)]
            seen.append(with_gradients(lib, attend(query, key, key, mask, 0.5), query))
        return seen

    agree(body, executors=["cold"])


def test_sdpa_kernel_sets_and_restores_the_switches():
    def body(lib):
        attention, cuda = attention_package(lib), lib.backends.cuda
        backend = attention.SDPBackend

        def switches():
            return cuda.math_sdp_enabled(), cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled()

        with attention.sdpa_kernel([backend.MATH, backend.FLASH_ATTENTION], set_priority=True):
            seen = [attention.sdpa_kernel(backend.EFFICIENT_ATTENTION)(switches)(), switches()]
        return seen, switches(), {name: (repr(each), int(each)) for name, each in backend.__members__.items()}

    agree(body, executors=["cold"])


@pytest.mark.parametrize("name", [name for name in dir(torch.nn) if name.startswith(("Transformer", "Multihead"))])
def test_signatures(name):
    def parameters(lib):
        layer = getattr(lib.nn, name)
        found = [*inspect.signature(layer).parameters.values(), *inspect.signature(layer.forward).parameters.values()]
        return [(each.name, each.kind, getattr(each.default, "__name__", each.default)) for each in found]

    assert parameters(clorch) == parameters(torch)


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: lib.nn.MultiheadAttention(0, 2),
        lambda lib: lib.nn.MultiheadAttention(5, 2),
        lambda lib: lib.nn.MultiheadAttention(4, 2)(*[lib.ones(3, 2, 6)] * 3),
        lambda lib: lib.nn.MultiheadAttention(4, 2)(*[lib.ones(3, 2, 4)] * 3, lib.ones(2, 3).long()),
        lambda lib: lib.nn.TransformerEncoderLayer(4, 2, 6, activation="tanh"),
        lambda lib: lib.nn.TransformerEncoderLayer(4, 2, 6)(lib.ones(3, 2, 4), is_causal=True),
        lambda lib: lib.nn.TransformerEncoderLayer(4, 2, 6)(lib.ones(3, 2, 4), lib.ones(2, 2)),
        lambda lib: lib.nn.Transformer(4, 2, 1, 1, 6)(lib.ones(3, 2, 4), lib.ones(3, 1, 4)),
        lambda lib: lib.nn.Transformer(4, 2, 1, 1, 6)(lib.ones(3, 2, 5), lib.ones(3, 2, 4)),
        lambda lib: attention_package(lib).sdpa_kernel("math").__enter__(),
        lambda lib: attention_package(lib).bias.causal_upper_left(2, 3, 4),
        lambda lib: attention_package(lib).bias.CausalBias(1, 2, 3),
        lambda lib: lib.nn.functional.scaled_dot_product_attention(
            *[lib.ones(1, 2, 4)] * 3, attention_package(lib).bias.causal_upper_left(2, 2), is_causal=True
        ),
    ],
)
def test_bad_arguments(body):
    fail_alike(body)


@pytest.mark.parametrize("stack", ["Encoder", "Decoder"])
def test_a_layer_that_goes_by_the_flag_is_told_that_its_mask_is_causal(stack):
    def body(lib):
        class Layer(getattr(lib.nn, f"Transformer{stack}Layer")):
            def _sa_block(self, x, attn_mask, key_padding_mask, is_causal=False):
                return lib.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=is_causal)

        model = getattr(lib.nn, f"Transformer{stack}")(Layer(4, 2, 6, 0.0, batch_first=True), 1)
        inputs = [sample(lib, 2, 3, 4)] * (2 if stack == "Decoder" else 1)
        causal = lib.nn.Transformer.generate_square_subsequent_mask(3)
        return [model(*inputs, mask) for mask in (causal, causal != 0, causal.T, None)]

    agree(body)

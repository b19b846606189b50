import inspect

import pytest
import torch

import clorch
from tests.oracle import agree, fail_alike, sample, with_gradients

# For each family, layers and the shapes of their inputs.
FAMILIES = {
    "linear": lambda nn: [
        (nn.Identity(3, unused=True), (2,)),
        (nn.Linear(3, 4), (2, 3)),
        (nn.Linear(3, 4, bias=False), (2, 5, 3)),
        (nn.Flatten(), (2, 3, 4)),
        (nn.Unflatten(1, (2, -1)), (2, 6)),
        (nn.Dropout(0.3), (4, 5)),
    ],
    "conv": lambda nn: [
        (nn.Conv1d(2, 4, 3, 2, 1, bias=False), (2, 2, 7)),
        (nn.Conv1d(2, 2, 4, padding="same", padding_mode="circular"), (2, 7)),
        (nn.Conv2d(4, 6, (3, 2), dilation=2, groups=2, padding="valid"), (2, 4, 7, 6)),
        (nn.Conv2d(2, 2, 3, padding=(1, 2), padding_mode="reflect"), (2, 2, 5, 6)),
        (nn.Conv3d(1, 2, 2, padding=1, padding_mode="replicate"), (1, 1, 3, 3, 3)),
    ],
    "pooling": lambda nn: [
        (nn.MaxPool1d(3, 2, 1), (2, 2, 7)),
        (nn.MaxPool2d(2, ceil_mode=True), (2, 2, 5, 5)),
        (nn.MaxPool3d(2, 1, dilation=(1, 2, 1)), (1, 3, 4, 3)),
        (nn.AvgPool1d(3, padding=1, count_include_pad=False), (2, 2, 7)),
        (nn.AvgPool2d(2, divisor_override=3), (2, 4, 4)),
        (nn.AvgPool3d(2, ceil_mode=True), (1, 3, 3, 3)),
        (nn.AdaptiveAvgPool1d(3), (2, 7)),
        (nn.AdaptiveAvgPool2d((None, 2)), (2, 3, 5)),
        (nn.AdaptiveAvgPool3d(1), (2, 2, 3, 2)),
    ],
    "normalization": lambda nn: [
        (nn.BatchNorm1d(3, momentum=None), (5, 3)),
        (nn.BatchNorm1d(3, track_running_stats=False, bias=False), (5, 3, 2)),
        (nn.BatchNorm2d(3), (2, 3, 2, 2)),
        (nn.BatchNorm3d(2, 1e-3, 0.5, affine=False), (2, 2, 2, 2, 2)),
        (nn.LayerNorm(4), (3, 4)),
        (nn.LayerNorm([3, 4], bias=False), (2, 3, 4)),
        (nn.LayerNorm(4, elementwise_affine=False), (3, 4)),
        (nn.GroupNorm(2, 4), (2, 4, 3)),
        (nn.GroupNorm(2, 4, bias=False), (2, 4, 3)),
    ],
    "activation": lambda nn: [
        (layer, (3, 4))
        for layer in (
            *(nn.ReLU(), nn.ReLU(True), nn.LeakyReLU(0.2, True), nn.SiLU(), nn.GELU(), nn.GELU("tanh"), nn.Tanh()),
            *(nn.Sigmoid(), nn.Hardtanh(-0.5, 0.3), nn.ReLU6(True), nn.Softmax(0), nn.LogSoftmax(-1)),
        )
    ],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_results_gradients_and_state(family):
    def body(lib):
        seen = []
        for layer, shape in FAMILIES[family](lib.nn):
            input = sample(lib, *shape, grad=True)
            layer(sample(lib, *shape, seed=1))
            trained = with_gradients(lib, layer(input.clone()), input, *layer.parameters())
            seen.append((repr(layer), trained, layer.eval()(input.clone()), layer.state_dict()))
        return seen

    agree(body)


def test_embedding():
    def body(lib):
        nn, indices = lib.nn, lib.tensor([[0, 4, 4], [2, 1, 0]])
        layers = [
            nn.Embedding(5, 3),
            nn.Embedding(5, 3, padding_idx=-1, scale_grad_by_freq=True),
            nn.Embedding(5, 3, max_norm=1.0, norm_type=1),
            nn.Embedding.from_pretrained(sample(lib, 5, 3), freeze=False, padding_idx=0),
        ]
        frozen = nn.Embedding.from_pretrained(sample(lib, 5, 3))(indices)
        return frozen, [(repr(each), with_gradients(lib, each(indices), each.weight), each.weight) for each in layers]

    agree(body)


def test_losses():
    def body(lib):
        nn, scores, weight = lib.nn, sample(lib, 4, 3, grad=True), sample(lib, 3).abs()
        labels, probabilities = lib.tensor([0, 2, 1, 2]), sample(lib, 4, 3, seed=1).sigmoid()
        with pytest.warns(UserWarning, match="reduction='sum'"):
            old_style = nn.L1Loss(size_average=False)
        cases = [
            (nn.CrossEntropyLoss(), labels),
            (nn.CrossEntropyLoss(weight, ignore_index=1, reduction="sum", label_smoothing=0.1), labels),
            (nn.NLLLoss(weight, ignore_index=2), labels),
            (nn.MSELoss(reduction="none"), probabilities),
            (old_style, probabilities),
            (nn.BCELoss(weight), probabilities),
            (nn.BCEWithLogitsLoss(weight, pos_weight=weight + 1), probabilities),
        ]
        return [(with_gradients(lib, loss(scores.sigmoid(), y), scores), loss.state_dict()) for loss, y in cases]

    agree(body)


def test_batch_norm_loads_a_checkpoint_that_has_no_batch_count():
    def body(lib):
        layer = lib.nn.BatchNorm1d(2)
        layer(sample(lib, 3, 2))
        old = {name: lib.ones(2) for name in ("weight", "bias", "running_mean", "running_var")}
        return layer.load_state_dict(old), layer.state_dict()

    agree(body, executors=["cold"])


def test_layers_take_a_device_and_a_dtype():
    def body(lib):
        nn, options = lib.nn, {"device": "meta", "dtype": lib.float64}
        kinds = [(nn.Linear, 2, 3), (nn.Conv2d, 1, 2, 3), (nn.BatchNorm2d, 2), (nn.LayerNorm, 2), (nn.GroupNorm, 1, 2)]
        layers = [kind(*sizes, **options) for kind, *sizes in [*kinds, (nn.Embedding, 3, 2, 0), (nn.LSTM, 2, 3)]]
        return [(t.device, t.dtype, t.shape) for t in nn.ModuleList(layers).state_dict().values()], lib.rand(1)

    agree(body, executors=["cold"])


@pytest.mark.parametrize("name", sorted(set(clorch.nn.__all__) - {"RNN", "Buffer", "Parameter"}))
def test_signatures(name):
    ours, theirs = (inspect.signature(getattr(lib.nn, name).__init__).parameters.values() for lib in (clorch, torch))
    assert [(p.name, p.kind, p.default) for p in ours] == [(p.name, p.kind, p.default) for p in theirs]


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: lib.nn.Conv2d(3, 4, 3, groups=2),
        lambda lib: lib.nn.Conv2d(2, 4, 3, groups=0),
        lambda lib: lib.nn.Conv2d(2, 4, 3, padding="full"),
        lambda lib: lib.nn.Conv2d(2, 4, 3, 2, padding="same"),
        lambda lib: lib.nn.Conv2d(2, 4, 3, padding_mode="mirror"),
        lambda lib: lib.nn.BatchNorm2d(2)(lib.ones(3, 2)),
        lambda lib: lib.nn.GroupNorm(2, 3),
        lambda lib: lib.nn.Dropout(1.5),
        lambda lib: lib.nn.Embedding(3, 2, padding_idx=3),
        lambda lib: lib.nn.Embedding(3, 2, _weight=lib.ones(2, 2)),
        lambda lib: lib.nn.Embedding.from_pretrained(lib.ones(2)),
        lambda lib: lib.nn.Hardtanh(1, 0),
        lambda lib: lib.nn.Unflatten(0, (1.0, 2)),
        lambda lib: lib.nn.Linear(2.0, 3),
    ],
)
def test_bad_arguments(body):
    fail_alike(body)

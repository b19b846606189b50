import inspect
import operator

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
            *(nn.Threshold(0.1, 2, True), nn.RReLU(), nn.PReLU(4, 0.1), nn.ELU(2.0), nn.CELU(0.5, True), nn.SELU()),
            *(nn.Hardsigmoid(True), nn.Hardswish(), nn.Mish(True), nn.GLU(), nn.LogSigmoid(), nn.Softplus(2, 1)),
            *(nn.Hardshrink(0.3), nn.Softshrink(), nn.Softsign(), nn.Tanhshrink(), nn.Softmin(1)),
        )
    ],
    "transposed": lambda nn: [
        (nn.ConvTranspose1d(2, 3, 3, 2, 1, 1), (2, 4)),
        (nn.ConvTranspose2d(4, 2, (2, 3), groups=2, bias=False, dilation=2), (2, 4, 3, 3)),
        (nn.ConvTranspose3d(1, 2, 2, 2), (1, 1, 2, 2, 2)),
    ],
    "other pooling": lambda nn: [
        (nn.AdaptiveMaxPool1d(3), (2, 7)),
        (nn.AdaptiveMaxPool3d((None, 2, 1)), (1, 2, 3, 2)),
        (nn.LPPool1d(2, 3, 2, True), (2, 2, 6)),
        (nn.LPPool2d(4, 2), (2, 4, 4)),
        (nn.FractionalMaxPool2d(2, 3), (2, 2, 5, 6)),
        (nn.FractionalMaxPool3d(2, output_ratio=0.5), (1, 1, 4, 5, 6)),
    ],
    "other normalization": lambda nn: [
        (nn.InstanceNorm1d(3), (3, 4)),
        (nn.InstanceNorm2d(3, affine=True, track_running_stats=True, bias=False), (2, 3, 2, 2)),
        (nn.InstanceNorm3d(2, momentum=None, track_running_stats=True), (2, 2, 2, 2)),
        (nn.SyncBatchNorm(3, momentum=None), (4, 3, 2)),
        (nn.RMSNorm(4), (3, 4)),
        (nn.LocalResponseNorm(2, 0.5), (2, 4, 3)),
        (nn.Softmax2d(), (3, 2, 2)),
    ],
    "rearranging": lambda nn: [
        (layer, (2, 4, 4, 4))
        for layer in (
            *(nn.ReflectionPad2d(1), nn.ReplicationPad3d(1), nn.CircularPad2d((1, 0, 2, 1)), nn.ZeroPad1d((1, -1))),
            *(nn.ConstantPad2d(1, 2.5), nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.ChannelShuffle(2)),
            *(nn.Upsample(scale_factor=(1.5, 2)), nn.UpsamplingBilinear2d(5), nn.UpsamplingNearest2d(scale_factor=2)),
            nn.Sequential(nn.Unfold(2, padding=1), nn.Fold((4, 4), 2, padding=1)),
        )
    ],
    "dropout": lambda nn: [
        (nn.Dropout1d(), (4, 3, 2)),
        (nn.Dropout2d(0.3, True), (3, 4, 2, 2)),
        (nn.Dropout3d(), (6, 2, 2, 2)),
        (nn.AlphaDropout(0.2), (4, 5)),
        (nn.FeatureAlphaDropout(), (4, 5, 2)),
    ],
    "lazy": lambda nn: [
        (nn.LazyLinear(3), (2, 4)),
        (nn.LazyConv1d(4, 2, groups=2, padding="same", padding_mode="reflect"), (6, 5)),
        (nn.LazyConvTranspose2d(2, 2, 2, bias=False), (2, 3, 2, 2)),
        (nn.LazyBatchNorm2d(bias=False), (2, 3, 2, 2)),
        (nn.LazyBatchNorm1d(affine=False), (4, 3)),
        (nn.LazyInstanceNorm1d(), (2, 3, 4)),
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

    agree(body, executors=["cold"])  # The conformance runner tries the layers on both executors.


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


def test_layers_with_several_inputs():
    def body(lib):
        nn, x, y = lib.nn, sample(lib, 2, 3, 5, grad=True), sample(lib, 2, 3, 4)
        indices, offsets = lib.tensor([1, 4, 4, 0, 2]), lib.tensor([0, 2, 5])
        pooled, places = nn.MaxPool1d(2, return_indices=True)(x)
        cases = [
            (nn.Bilinear(5, 4, 2), x, y),
            (nn.ConvTranspose1d(3, 2, 3, 3, dilation=2), x, [19]),
            (nn.LazyConvTranspose2d(2, 2, 2), x, (2, 7, 10)),
            (nn.MaxUnpool1d(2), pooled, places, x.shape),
            (nn.EmbeddingBag(5, 3, 1.0, padding_idx=-1), indices.view(1, 5)),
            (nn.EmbeddingBag(5, 3, mode="sum", include_last_offset=True), indices, offsets, x[0, 0]),
            (nn.EmbeddingBag.from_pretrained(x[0].detach().T, False, mode="max"), indices, offsets),
        ]
        frozen = nn.EmbeddingBag.from_pretrained(y[0]).weight
        return frozen, [(with_gradients(lib, f(*args), x, *f.parameters()), repr(f)) for f, *args in cases]

    agree(body, executors=["cold"])


def test_other_losses():
    def body(lib):
        nn, x, y, z = lib.nn, sample(lib, 4, 3, grad=True), sample(lib, 4, 3, seed=1), sample(lib, 4, 3, seed=2)
        labels, weight, signs = lib.tensor([0, 2, 1, 2]), sample(lib, 3).abs(), y.sign()
        cases = [
            (nn.SmoothL1Loss(beta=0.5), x, y),
            (nn.HuberLoss("sum", 0.5), x, y),
            (nn.KLDivLoss(reduction="batchmean", log_target=True), x, y),
            (nn.PoissonNLLLoss(False, True, eps=0.1), x.abs(), 3 * y.abs()),
            (nn.GaussianNLLLoss(full=True, eps=0.5), x, y, z.abs()),
            (nn.CTCLoss(2, "none"), x.view(4, 1, 3).log_softmax(2), lib.tensor([[0, 1]]), [4], [2]),
            (nn.LinearCrossEntropyLoss(3, 3, bias=True, weight=weight, ignore_index=1, label_smoothing=0.1), x, labels),
            (nn.LinearCrossEntropyLoss(3, 5, out_features=(2,)), x, labels.view(4, 1).expand(4, 2)),
            (nn.SoftMarginLoss(), x, signs),
            (nn.HingeEmbeddingLoss(0.5), x, signs),
            (nn.MultiLabelMarginLoss(), x, lib.tensor([[2, 0, -1]] * 4)),
            (nn.MultiLabelSoftMarginLoss(weight), x, signs.relu()),
            (nn.MultiMarginLoss(2, 0.5, weight), x, labels),
            (nn.CosineEmbeddingLoss(0.1), x, z, signs[:, 0]),
            (nn.MarginRankingLoss(0.3), x, z, signs),
            (nn.TripletMarginLoss(2.0, 1, swap=True), x, y, z),
            (nn.TripletMarginWithDistanceLoss(margin=2.0), x, y, z),
        ]
        return [(with_gradients(lib, f(*args), x, *f.parameters()), repr(f), f.state_dict()) for f, *args in cases]

    agree(body, executors=["cold"])


@pytest.mark.parametrize(
    ("category", "body"),
    [
        (FutureWarning, lambda lib: lib.nn.NLLLoss2d(ignore_index=1).ignore_index),
        (FutureWarning, lambda lib: repr(lib.nn.Container(first=lib.nn.ReLU()))),
        (UserWarning, lambda lib: lib.nn.MSELoss(reduce=0).reduction),
        (UserWarning, lambda lib: lib.nn.functional.mse_loss(lib.ones(2), lib.zeros(2), size_average=False)),
        (UserWarning, lambda lib: lib.nn._reduction.legacy_get_string(None, None)),
        (UserWarning, lambda lib: lib.nn.InstanceNorm1d(2)(sample(lib, 3, 4))),
    ],
)
def test_warnings(category, body):
    def warned(lib):
        with pytest.warns(category) as caught:
            result = body(lib)
        assert lib is torch or caught[0].filename == __file__
        return result

    agree(warned, executors=["cold"])


def adaptive_softmax(lib):
    return lib.nn.AdaptiveLogSoftmaxWithLoss(8, 10, (3, 6), 2.0, head_bias=True)


def test_adaptive_softmax():
    def body(lib):
        layer, x = adaptive_softmax(lib), sample(lib, 6, 8, grad=True)
        output, loss = layer(x, lib.tensor([0, 2, 3, 5, 6, 9]))
        seen = [repr(layer), output, with_gradients(lib, loss, x, *layer.parameters()), layer(x[0], lib.tensor(7))]
        layer.reset_parameters()
        return seen, layer.log_prob(x), layer.predict(5 * x)

    agree(body)


def test_adaptive_softmax_leaves_an_unused_cluster_as_it_was():
    def body(lib):
        layer, missing = adaptive_softmax(lib), []
        optimizer = lib.optim.AdamW(layer.parameters(), 0.1)
        for targets in ([0, 4], [7, 1], [0, 2]):
            optimizer.zero_grad()
            layer(sample(lib, 2, 8), lib.tensor(targets)).loss.backward()
            optimizer.step()
            missing.append([parameter.grad is None for parameter in layer.parameters()])
        return missing, layer.state_dict()

    agree(body)


def test_cross_map_lrn():
    agree(lambda lib: [lib.nn.CrossMapLRN2d(size, 0.5)(sample(lib, 2, 6, 2, 2)) for size in (1, 2, 3, 4, 5, 15)])


@pytest.mark.xfail(strict=True, reason="PyTorch's is not the derivative of its result, and fails its own gradcheck")
def test_cross_map_lrn_gradient():
    def body(lib):
        x = sample(lib, 1, 6, 1, 1, grad=True)
        return with_gradients(lib, lib.nn.CrossMapLRN2d(3, 0.5)(x), x)

    agree(body, executors=["cold"])


def test_convert_sync_batchnorm_shares_the_tensors():
    def body(lib):
        nn = lib.nn
        first = nn.BatchNorm1d(2, 0.1, None, bias=False).eval()
        model = nn.Sequential(first, nn.Sequential(nn.BatchNorm2d(3, affine=False), nn.InstanceNorm1d(2)))
        converted = nn.SyncBatchNorm.convert_sync_batchnorm(model, "group")
        shared = converted is model, model[0].weight is first.weight, model[0].running_var is first.running_var
        return shared, repr(model), model.state_dict(), model[0].training, model[0].process_group

    agree(body, executors=["cold"])


def test_factory_kwargs():
    agree(lambda lib: [lib.nn.factory_kwargs(given) for given in (None, {"dtype": 1, "factory_kwargs": {"x": 2}})])


def test_no_layer_is_missing():
    assert layers_of(torch) - layers_of(clorch) == set()


def layers_of(lib):
    return {name for name, kind in vars(lib.nn).items() if inspect.isclass(kind) and issubclass(kind, lib.nn.Module)}


LAYERS = sorted(layers_of(clorch) & layers_of(torch))


def parameters_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, getattr(p.default, "__name__", p.default)) for p in parameters]


@pytest.mark.parametrize("name", sorted(set(LAYERS) - {"RNN"}))
def test_signatures(name):
    ours, theirs = (getattr(lib.nn, name) for lib in (clorch, torch))
    assert parameters_of(ours.__init__) == parameters_of(theirs.__init__)
    if theirs.forward is not torch.nn.Module.forward:
        assert parameters_of(ours.forward) == parameters_of(theirs.forward)


def test_layers_have_pytorchs_homes_and_ancestors():
    private = ["batchnorm._BatchNorm", "batchnorm._NormBase", "conv._ConvNd", "conv._ConvTransposeNd", "loss._Loss"]
    private += ["dropout._DropoutNd", "instancenorm._InstanceNorm", "lazy.LazyModuleMixin", "loss._WeightedLoss"]
    public = [f"{getattr(torch.nn, name).__module__.rpartition('.')[2]}.{name}" for name in LAYERS]
    paths = [path for path in public + private if not path.startswith("data_parallel.")]

    def body(lib):
        kinds = {path: operator.attrgetter(path)(lib.nn.modules) for path in paths}
        return {path: [other for other in kinds if issubclass(kind, kinds[other])] for path, kind in kinds.items()}

    agree(body, executors=["cold"])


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
        lambda lib: lib.nn.Bilinear(0, 2, 3),
        lambda lib: lib.nn.ConvTranspose1d(2, 2, 3, padding_mode="reflect"),
        lambda lib: lib.nn.ConvTranspose1d(1, 1, 2, padding="same")(lib.ones(1, 3)),
        lambda lib: lib.nn.ConvTranspose1d(1, 1, 2, 2)(lib.ones(1, 1, 3), [8]),
        lambda lib: lib.nn.ConvTranspose1d(1, 1, 2, 2)(lib.ones(1, 1, 3), [1, 7]),
        lambda lib: lib.nn.FractionalMaxPool2d(2),
        lambda lib: lib.nn.FractionalMaxPool2d(2, 3, 0.5),
        lambda lib: lib.nn.FractionalMaxPool2d(2, output_ratio=1.0),
        lambda lib: lib.nn.FractionalMaxPool3d((1, 0, 1), 2),
        lambda lib: lib.nn.CircularPad1d(1)(lib.ones(2, 2, 2, 2)),
        lambda lib: lib.nn.Softmax2d()(lib.ones(2, 2)),
        lambda lib: lib.nn.CrossMapLRN2d(2)(lib.ones(2, 2, 2)),
        lambda lib: lib.nn.InstanceNorm1d(2)(lib.ones(4)),
        lambda lib: lib.nn.InstanceNorm1d(2, affine=True)(lib.ones(2, 3, 4)),
        lambda lib: lib.nn.InstanceNorm1d(1).load_state_dict({"running_mean": lib.ones(1)}, strict=False),
        lambda lib: lib.nn.SyncBatchNorm(2)(lib.ones(2)),
        lambda lib: lib.nn.SyncBatchNorm(0)(lib.ones(2, 0)),
        lambda lib: lib.nn.EmbeddingBag(3, 2, padding_idx=3),
        lambda lib: lib.nn.HuberLoss(delta=1j),
        lambda lib: lib.nn.NLLLoss()(lib.ones(4, 3), lib.ones(5)),
        lambda lib: lib.nn.MultiMarginLoss(3),
        lambda lib: lib.nn.MultiMarginLoss(weight=lib.ones(2, 2)),
        lambda lib: lib.nn.TripletMarginLoss(0),
        lambda lib: lib.nn.TripletMarginWithDistanceLoss(margin=0),
        lambda lib: lib.nn.LinearCrossEntropyLoss(3, 4, weight=lib.ones(3)),
        lambda lib: lib.nn.LinearCrossEntropyLoss(3, 4, label_smoothing=-1),
        lambda lib: lib.nn.AdaptiveLogSoftmaxWithLoss(8, 10, []),
        lambda lib: lib.nn.AdaptiveLogSoftmaxWithLoss(8, 10, [4, 4]),
        lambda lib: lib.nn.AdaptiveLogSoftmaxWithLoss(8, 10, [10]),
        lambda lib: adaptive_softmax(lib)(lib.ones(2, 8), lib.tensor([1, 10])),
        lambda lib: adaptive_softmax(lib)(lib.ones(2, 8), lib.tensor([1])),
        lambda lib: lib.nn.factory_kwargs({"size": 1}),
        lambda lib: lib.nn.factory_kwargs({"dtype": 1, "factory_kwargs": {"dtype": 2}}),
    ],
)
def test_bad_arguments(body):
    fail_alike(body)


@pytest.mark.parametrize("name", ["AlphaDropout", "FeatureAlphaDropout"])
def test_alpha_dropout_layers_never_write_to_their_input(name):
    def body(lib):
        x = sample(lib, 2, 3, 2)
        return getattr(lib.nn, name)(inplace=True)(x), x

    agree(body, executors=["cold"])

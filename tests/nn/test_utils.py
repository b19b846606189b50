"""Pruning, fusion and the smaller parts of nn.utils."""

import functools
import pickle
import subprocess
import sys

import pytest
import torch.nn.utils.prune

import clorch
from tests import oracle
from tests.oracle import fail_alike, sample, with_gradients

agree = functools.partial(oracle.agree, executors=["cold"])

METHODS = {
    "identity": lambda lib: {},
    "random_unstructured": lambda lib: {"amount": 0.3},
    "l1_unstructured": lambda lib: {"amount": 7},
    "random_structured": lambda lib: {"amount": 1, "dim": -2},
    "ln_structured": lambda lib: {"amount": 0.3, "n": 1, "dim": 0, "importance_scores": sample(lib, 5, 4, 2)},
    "custom_from_mask": lambda lib: {"mask": sample(lib, 5, 4, 2, dtype="bool")},
}


@pytest.mark.parametrize("method", METHODS)
def test_pruning_repeatedly_and_then_for_good(method):
    def body(lib):
        prune, layer, input, seen = lib.nn.utils.prune, lib.nn.Conv1d(4, 5, 2), sample(lib, 4, 3), []
        weight = layer.weight
        for name in (method, "l1_unstructured", method):
            getattr(prune, name)(layer, "weight", **METHODS[name](lib))
            seen += [layer.state_dict(), layer.weight, with_gradients(lib, layer(input), weight)]
        (hook,) = layer._forward_pre_hooks.values()
        seen += [[type(each).__name__ for each in hook], pickle.loads(pickle.dumps(layer))(input)]
        seen += [prune.is_pruned(lib.nn.Sequential(layer)), prune.is_pruned(prune.remove(layer, "weight"))]
        return seen, layer.state_dict(), layer.weight is weight

    agree(body)


def test_global_pruning_and_a_method_of_ones_own():
    def body(lib):
        prune, model = lib.nn.utils.prune, lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.Linear(4, 2))

        class EveryOther(prune.BasePruningMethod):
            PRUNING_TYPE = "unstructured"

            def compute_mask(self, t, default_mask):
                mask = default_mask.clone()
                mask.view(-1)[::2] = 0
                return mask

        pairs = [(model[0], "weight"), (model[1], "weight"), (model[1], "bias")]
        EveryOther.apply(*pairs[0])
        prune.global_unstructured(pairs, prune.L1Unstructured, {pairs[1]: sample(lib, 2, 4)}, amount=0.25)
        prune.global_unstructured(pairs, prune.RandomUnstructured, amount=2)
        untouched = [prune.RandomUnstructured(0), prune.RandomStructured(0.0), prune.LnStructured(0, 2)]
        alone = [method.prune(sample(lib, 3, 4)) for method in (*untouched, prune.LnStructured(2, "fro"))]
        return model.state_dict(), model(sample(lib, 3)), alone, lib.rand(1)

    agree(body)


def test_failed_pruning_changes_nothing():
    prune, layer = clorch.nn.utils.prune, clorch.nn.Linear(3, 2)
    prune.l1_unstructured(layer, "weight", 2)
    for name in ("weight", "bias"):
        with pytest.raises(ValueError, match="left to prune"):
            prune.l1_unstructured(layer, name, 5)
    assert list(layer.state_dict()) == ["bias", "weight_orig", "weight_mask"]
    assert [type(hook) for hook in layer._forward_pre_hooks.values()] == [prune.L1Unstructured]


def test_fusion():
    def body(lib):
        nn, utils, seen = lib.nn, lib.nn.utils, []
        for fuse, layer, norm, shape in [
            (utils.fuse_conv_bn_eval, nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), (2, 2, 3, 3)),
            (utils.fuse_conv_bn_eval, nn.Conv1d(2, 3, 2, bias=False), nn.BatchNorm1d(3, affine=False), (2, 2, 3)),
            (
                lambda *pair: utils.fuse_conv_bn_eval(*pair, True),
                nn.ConvTranspose1d(2, 3, 2),
                nn.BatchNorm1d(3),
                (2, 2, 3),
            ),
            (utils.fuse_linear_bn_eval, nn.Linear(2, 3), nn.BatchNorm1d(3), (4, 2)),
        ]:
            for parameter in norm.parameters():
                nn.init.normal_(parameter)
            norm(layer(sample(lib, *shape)))
            seen.append(dict(fuse(layer.eval(), norm.eval()).named_parameters()))
        statistics = norm.running_mean, norm.running_var, 0.1, norm.weight, norm.bias
        return seen, utils.fuse_linear_bn_weights(layer.weight, None, *statistics)

    agree(body)


def test_memory_formats():
    def body(lib):
        nn, utils = lib.nn, lib.nn.utils
        model = nn.Sequential(nn.Conv2d(2, 3, 1), nn.ConvTranspose2d(3, 2, 2), nn.Conv3d(2, 2, 2))
        utils.convert_conv2d_weight_memory_format(model, lib.channels_last)
        return utils.convert_conv3d_weight_memory_format(model, lib.channels_last_3d).state_dict()

    agree(body, strides=True)


def test_skip_init_draws_nothing():
    def body(lib):
        weight = lib.nn.utils.skip_init(lib.nn.Linear, 3, 2, dtype=lib.float64).weight
        return weight.shape, weight.dtype, weight.device, weight.requires_grad, lib.rand(2)

    agree(body)


def test_deprecated_spellings_warn_and_work():
    def body(lib):
        layer = lib.nn.Linear(3, 2)
        with pytest.warns(FutureWarning):
            lib.nn.utils.stateless.functional_call(layer, {"bias": lib.ones(2)}, sample(lib, 3)).sum().backward()
        with pytest.warns(FutureWarning):
            return lib.nn.utils.clip_grad_norm(layer.parameters(), 0.1), layer.weight.grad

    agree(body)


def test_every_name_is_there_and_the_rare_ones_load_late():
    for name in ["", ".rnn", ".parametrize", ".parametrizations", ".fusion", ".memory_format", ".stateless"]:
        ours, theirs = (functools.reduce(getattr, f"utils{name}".split("."), lib.nn) for lib in (clorch, torch))
        assert set(ours.__all__) == set(theirs.__all__) <= set(dir(ours))
    script = "import sys, clorch; print([name for name in sys.modules if name.endswith(('prune', 'parametrize'))])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize(
    "body",
    [
        lambda lib, prune, layer: prune.l1_unstructured(layer, "weight", 7),
        lambda lib, prune, layer: prune.l1_unstructured(layer, "weight", 1.5),
        lambda lib, prune, layer: prune.l1_unstructured(layer, "weight", -1),
        lambda lib, prune, layer: prune.l1_unstructured(layer, "weight", "half"),
        lambda lib, prune, layer: prune.l1_unstructured(layer, "weight", 1, lib.ones(2)),
        lambda lib, prune, layer: prune.identity(lib.nn.BatchNorm1d(2), "running_mean"),
        lambda lib, prune, layer: prune.ln_structured(layer, "bias", 1, 2, 0),
        lambda lib, prune, layer: prune.random_structured(layer, "weight", 1, 2),
        lambda lib, prune, layer: prune.custom_from_mask(layer, "weight", lib.ones(3)),
        lambda lib, prune, layer: prune.remove(layer, "weight"),
        lambda lib, prune, layer: prune.PruningContainer().add_pruning_method(3),
        lambda lib, prune, layer: prune.global_unstructured(3, prune.L1Unstructured, amount=1),
        lambda lib, prune, layer: prune.global_unstructured([(layer, "weight")], prune.RandomStructured, amount=1),
        lambda lib, prune, layer: lib.nn.utils.fuse_linear_bn_eval(layer, lib.nn.BatchNorm1d(2)),
        lambda lib, prune, layer: lib.nn.utils.fuse_linear_bn_eval(layer.eval(), lib.nn.BatchNorm1d(3).eval()),
        lambda lib, prune, layer: lib.nn.utils.skip_init(int),
        lambda lib, prune, layer: lib.nn.utils.skip_init(lib.nn.ReLU),
    ],
)
def test_bad_arguments(body):
    fail_alike(lambda lib: body(lib, lib.nn.utils.prune, lib.nn.Linear(3, 2)))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_weight_norm_over_the_whole_keeps_a_half_weight():
    def body(lib):
        layer = lib.nn.Linear(4, 5).bfloat16()
        before = layer.weight.clone()
        return lib.equal(lib.nn.utils.weight_norm(layer, dim=None).weight, before)

    agree(body, executors=("cold",))

import fnmatch

import pytest

import clorch
from clorch.vision import models
from tests.processes import run_clorch
from tests.vision.models.model_cases import CASES, FAMILIES, build, scene, structure
from tests.vision.models.recorded import assert_recorded

ONE_OF_EACH = (
    "alexnet convnext_tiny deeplabv3_mobilenet_v3_large efficientnet_b0 inception_v3 resnet18 vgg11_bn vit_b_32"
)
ONE_OF_EACH += " fasterrcnn_mobilenet_v3_large_320_fpn squeezenet1_1"


def long_unless(is_quick, *values):
    return pytest.param(*values, marks=[] if is_quick else pytest.mark.long)


@pytest.mark.parametrize("name", [long_unless(name in ONE_OF_EACH.split(), name) for name in models.list_models()])
def test_layers_parameters_and_published_weights_are_torchvisions(name):
    assert_recorded(clorch, structure(clorch, models, name), name)


@pytest.mark.parametrize("name", [long_unless(not name.startswith(("whole", "detector")), name) for name in CASES])
def test_seed_results_and_gradients_are_torchvisions(name):
    with clorch.executor("cold"):
        assert_recorded(clorch, CASES[name](clorch, models), name)


@pytest.mark.long
@pytest.mark.parametrize("name", ["small efficientnet", "small vit", "small_detector"])
def test_compiled_results_are_torchvisions(name):
    with clorch.executor("hot"):
        assert_recorded(clorch, CASES[name](clorch, models), name)


def test_models_are_listed_by_package_and_pattern():
    assert all(fnmatch.filter(models.list_models(), family) for family in FAMILIES.split())
    assert models.list_models(include=iter(["vgg11*", "*net18"]), exclude=iter(["*_bn"])) == ["resnet18", "vgg11"]
    assert models.list_models(models.segmentation, "*resnet50*") == ["deeplabv3_resnet50", "fcn_resnet50"]
    assert models.list_models(models, "*resnet50") == ["resnet50"]


def test_intermediate_layers_stop_at_the_last_one_wanted():
    layers = clorch.nn.Sequential(clorch.nn.ReLU(), clorch.nn.Flatten(0), clorch.nn.Linear(9, 9))
    getter = models._utils.IntermediateLayerGetter(layers, {"1": "flat", "0": "positive"})
    found = getter(clorch.tensor([[-1.0, 2]]))
    assert [(name, each.tolist()) for name, each in found.items()] == [("positive", [[0, 2]]), ("flat", [0, 2])]
    with pytest.raises(ValueError, match="fc"):
        models._utils.IntermediateLayerGetter(layers, {"fc": "out"})


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda images, targets: (images, None), AssertionError, "targets"),
        (lambda images, targets: ([images[0].byte()], targets[:1]), TypeError, "floating"),
        (lambda images, targets: (images[0], targets), ValueError, "C, H, W"),
        (lambda images, targets: (images[:1], [{"boxes": clorch.ones(4)}]), AssertionError, r"\[N, 4\]"),
        (lambda images, targets: (images[:1], [{"boxes": clorch.ones(1, 4)}]), AssertionError, "positive height"),
        (lambda images, targets: (images[:1], [targets[0] | {"labels": clorch.ones(3)}]), TypeError, "int64"),
    ],
)
def test_a_detector_refuses_bad_input(spoil, error, message):
    backbone = clorch.nn.Conv2d(3, 1, 8, 8)
    anchors = models.detection.anchor_utils.AnchorGenerator()
    heads = {"box_head": clorch.nn.Flatten(), "box_predictor": models.detection.faster_rcnn.FastRCNNPredictor(49, 3)}
    model = models.detection.FasterRCNN(backbone, min_size=16, rpn_anchor_generator=anchors, **heads)
    with pytest.raises(error, match=message):
        model(*spoil(*scene(clorch, clorch.float32)))


@pytest.mark.long
def test_a_detector_learns():
    clorch.manual_seed(0)
    options = {"min_size": 64, "max_size": 64, "num_classes": 3, "box_batch_size_per_image": 16}
    model = build(models, "fasterrcnn_mobilenet_v3_large_320_fpn", **options)
    optimizer, losses = clorch.optim.SGD(model.parameters(), 0.005, 0.9), []
    for _ in range(12):
        optimizer.zero_grad()
        loss = sum(model(*scene(clorch, clorch.float32)).values())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]


def test_scripts_and_their_children_get_it_as_torchvision():
    child = "from torchvision.models.resnet import ResNet; import torch; print(ResNet is torch.vision.models.ResNet)"
    script = f"""
import pickle, subprocess, sys, clorch
from torchvision import models
from torchvision.models import *
from torchvision.ops.roi_align import RoIAlign
print(RoIAlign is clorch.vision.ops.RoIAlign, "alexnet" in list_models(models), flush=True)
print(pickle.loads(pickle.dumps((alexnet, AlexNet_Weights.DEFAULT))) == (alexnet, AlexNet_Weights.DEFAULT), flush=True)
subprocess.run([sys.executable, "-c", {child!r}], check=True)
"""
    assert run_clorch("-c", script).stdout.split() == ["True"] * 4

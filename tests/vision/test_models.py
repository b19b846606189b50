import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub.utils import are_progress_bars_disabled

import clorch
from clorch.vision import models
from clorch.vision.models import _weights
from tests.processes import run_clorch
from tests.vision.recorded import MODELS, RECORDING, image, logits, structure

RECORDED = json.loads(RECORDING.read_text())


@pytest.fixture
def hub(monkeypatch):
    """What the hub holds, by repository."""
    repositories = {}
    monkeypatch.setattr(_weights, "_published_tensors", lambda name, progress: repositories[name])
    return repositories


@pytest.mark.parametrize("name", models.list_models())
def test_layers_and_parameter_names_are_torchvisions(name):
    assert structure(clorch, models, name) == RECORDED[name]


def test_patterns_for_names_may_come_from_an_iterator():
    assert models.list_models(include=iter(["vgg11*", "*net18"]), exclude=iter(["*_bn"])) == ["resnet18", "vgg11"]


@pytest.mark.parametrize("case", MODELS)
def test_seed_gives_torchvisions_logits(case):
    assert logits(clorch, models, case) == pytest.approx(RECORDED[f"logits {case}"], abs=1e-5)


def test_vgg_starts_from_its_own_distributions(monkeypatch):
    drawn = []
    monkeypatch.setattr(clorch.nn.init, "kaiming_normal_", lambda weight, **options: drawn.append(options))
    monkeypatch.setattr(clorch.nn.init, "normal_", lambda weight, **options: drawn.append(options))
    features = models.vgg.make_layers([4, "M"])
    with clorch.device("meta"):
        models.VGG(features)
    assert drawn == [{"mode": "fan_out", "nonlinearity": "relu"}] + [{"std": 0.01}] * 3
    assert not features[0].bias.any()


def test_weights_come_from_timms_copy(hub):
    with clorch.device("meta"):
        shapes = models.resnet18().state_dict()
    hub["timm/resnet18.tv_in1k"] = {
        key: clorch.full(value.shape, 3, dtype=value.dtype) for key, value in shapes.items()
    }
    assert models.resnet18(weights="DEFAULT").fc.bias.unique().tolist() == [3]
    with pytest.warns(UserWarning, match="ResNet18_Weights.IMAGENET1K_V1"):
        assert models.resnet18(pretrained=True).bn1.running_var.unique().tolist() == [3]


def test_timms_convolutional_vgg_head_becomes_linear(hub):
    kernel = clorch.arange(24.0).reshape(2, 3, 2, 2)
    hub["timm/vgg16.tv_in1k"] = {
        "pre_logits.fc1.weight": kernel,
        "head.fc.bias": kernel[0, 0, 0],
        "features.0.weight": kernel,
    }
    state = models.VGG16_Weights.DEFAULT.get_state_dict()
    shapes = {key: tuple(value.shape) for key, value in state.items()}
    assert shapes == {"classifier.0.weight": (2, 12), "classifier.6.bias": (2,), "features.0.weight": (2, 3, 2, 2)}


def test_published_tensors_are_read_quietly_on_request(tmp_path):
    safetensors.numpy.save_file({"fc.bias": np.ones(2, np.float32)}, tmp_path / "model.safetensors")
    before = are_progress_bars_disabled()
    assert _weights._published_tensors(str(tmp_path), progress=False)["fc.bias"].tolist() == [1, 1]
    assert are_progress_bars_disabled() == before


def test_weights_describe_themselves():
    weights = models.get_weight("ResNet50_Weights.DEFAULT")
    assert weights is models.get_model_weights("resnet50").IMAGENET1K_V2 is pickle.loads(pickle.dumps(weights))
    assert weights.url.endswith("timm/resnet50.tv2_in1k") and weights.meta["categories"][:2] == ["tench", "goldfish"]
    preprocess = weights.transforms()
    assert preprocess.resize_size == [232] and preprocess(image(clorch, "RGB")).shape == (3, 224, 224)
    assert preprocess(clorch.zeros(3, 9, 9))[:, 0, 0].tolist() == pytest.approx(
        [-0.485 / 0.229, -0.456 / 0.224, -0.406 / 0.225]
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: models.resnet18(weights="V9"), KeyError, "V9"),
        (lambda: models.resnet18(weights=models.VGG11_Weights.DEFAULT), TypeError, "ResNet18_Weights"),
        (lambda: models.resnet18(weights="DEFAULT", num_classes=3), ValueError, "num_classes=1000"),
        (lambda: models.resnext50_32x4d(groups=2), ValueError, "groups=32"),
        (lambda: models.resnet18(groups=2), ValueError, "groups=1"),
        (lambda: models.get_model("alexnet"), ValueError, "Unknown model"),
    ],
)
def test_bad_arguments_are_refused_before_any_download(call, error, message, hub):
    with pytest.raises(error, match=message):
        call()


def test_scripts_and_their_children_get_it_as_torchvision():
    child = "from torchvision.models.resnet import ResNet; import torch; print(ResNet is torch.vision.models.ResNet)"
    script = f"""
import subprocess, sys, clorch
import torchvision.transforms.v2.functional as F
print(F is clorch.vision.transforms.v2.functional, flush=True)
subprocess.run([sys.executable, "-c", {child!r}], check=True)
import torchvision.ops
"""
    finished = run_clorch("-c", script, check=False)
    assert finished.stdout.split() == ["True", "True"]
    assert "No module or name 'torchvision.ops'" in finished.stderr

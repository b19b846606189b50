import pickle
import re
import urllib.error

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub.utils import are_progress_bars_disabled

import clorch
from clorch import hub, nn
from clorch.vision import models, ops
from clorch.vision.models import _api, _weights
from clorch.vision.models.detection import mask_rcnn, rpn


@pytest.fixture(autouse=True)
def published(monkeypatch):
    """What can be fetched, by address or by repository. Nothing else is in reach."""
    files = {}

    def fetch(url, *args, **options):
        if url not in files:
            raise urllib.error.URLError("out of reach")
        return files[url]

    monkeypatch.setattr(hub, "load_state_dict_from_url", fetch)
    monkeypatch.setattr(_weights, "_published_tensors", fetch)
    return files


def threes(build, **options):
    with clorch.device("meta"):
        shapes = build(**options).state_dict()
    return {key: clorch.full((), 3, dtype=value.dtype).expand(value.shape) for key, value in shapes.items()}


def test_weights_are_loaded_by_name_member_or_old_flag(published):
    published[models.SqueezeNet1_1_Weights.DEFAULT.url] = threes(models.squeezenet1_1)
    built = [models.squeezenet1_1(weights=each) for each in ("DEFAULT", models.SqueezeNet1_1_Weights.IMAGENET1K_V1)]
    with pytest.warns(UserWarning, match="SqueezeNet1_1_Weights.IMAGENET1K_V1"):
        built.append(models.squeezenet1_1(pretrained=True))
    with pytest.warns(UserWarning, match="deprecated"):
        built.append(models.squeezenet1_1(True, False))
    assert [model.features[0].bias.unique().tolist() for model in built] == [[3]] * 4


def test_timms_copy_serves_when_the_publisher_is_out_of_reach(published):
    kernel = clorch.arange(24.0).reshape(2, 3, 2, 2)
    published["timm/vgg16.tv_in1k"] = {
        "pre_logits.fc1.weight": kernel,
        "head.fc.bias": kernel[0, 0, 0],
        "features.0.weight": kernel,
    }
    state = models.VGG16_Weights.DEFAULT.get_state_dict()
    shapes = {key: tuple(value.shape) for key, value in state.items()}
    assert shapes == {"classifier.0.weight": (2, 12), "classifier.6.bias": (2,), "features.0.weight": (2, 3, 2, 2)}
    with pytest.raises(urllib.error.URLError):
        models.AlexNet_Weights.DEFAULT.get_state_dict()


def test_published_tensors_are_read_quietly_on_request(tmp_path, monkeypatch):
    monkeypatch.undo()
    safetensors.numpy.save_file({"fc.bias": np.ones(2, np.float32)}, tmp_path / "model.safetensors")
    before = are_progress_bars_disabled()
    assert _weights._published_tensors(str(tmp_path), progress=False)["fc.bias"].tolist() == [1, 1]
    assert are_progress_bars_disabled() == before


@pytest.mark.parametrize(
    ("make", "today", "once"),
    [
        (lambda: models.DenseNet(2, (2,), 2), r"(layer\d\.(?:norm|conv))(\d)", r"\1.\2"),
        (lambda: ops.FeaturePyramidNetwork([1, 2], 3), r"(blocks\.\d)\.0", r"\1"),
        (lambda: rpn.RPNHead(2, 1), r"conv\.0\.0", "conv"),
        (lambda: mask_rcnn.MaskRCNNHeads(1, [2, 2], 1), r"(\d)\.0\.", lambda found: f"mask_fcn{int(found[1]) + 1}."),
        (
            lambda: models.vision_transformer.MLPBlock(2, 3, 0),
            r"(\d)\.(?=[wb])",
            lambda found: f"linear_{int(found[1]) // 3 + 1}.",
        ),
    ],
)
def test_the_spellings_in_the_published_files_load(make, today, once):
    saved, model = nn.ModuleDict({"inner": make()}).state_dict(), nn.ModuleDict({"inner": make()})
    old = {re.sub(today, once, key): value for key, value in saved.items()}
    assert list(old) != list(saved)
    model.load_state_dict(old)
    clorch.testing.assert_close(model.state_dict(), saved)


@pytest.mark.long
def test_weights_decide_the_options_that_they_depend_on(published):
    detection, bare = models.detection, {"weights_backbone": None}
    files = {
        models.Inception_V3_Weights.DEFAULT: threes(models.inception_v3, init_weights=False),
        models.ViT_B_16_Weights.IMAGENET1K_SWAG_E2E_V1: threes(models.vit_b_16, image_size=384),
        models.ResNet50_Weights.IMAGENET1K_V1: threes(models.resnet50),
        models.segmentation.FCN_ResNet50_Weights.DEFAULT: threes(
            models.segmentation.fcn_resnet50, aux_loss=True, **bare
        ),
        detection.FasterRCNN_ResNet50_FPN_Weights.DEFAULT: threes(detection.fasterrcnn_resnet50_fpn, **bare),
    }
    published.update({weights.url: state for weights, state in files.items()})
    inception = models.inception_v3(weights="DEFAULT", aux_logits=False)
    assert inception.transform_input and inception.AuxLogits is None
    assert models.vit_b_16(weights="IMAGENET1K_SWAG_E2E_V1").image_size == 384
    assert models.segmentation.fcn_resnet50(weights="DEFAULT").aux_classifier[4].bias.tolist() == [3] * 21
    for options, eps in ({"weights": "DEFAULT"}, 0), ({"num_classes": 2}, 1e-5):
        body = detection.fasterrcnn_resnet50_fpn(**options).backbone.body
        assert repr(body.bn1) == f"FrozenBatchNorm2d(64, eps={float(eps)})" and body.bn1.weight[0] == 3
        trained = {name.partition(".")[0] for name, each in body.named_parameters() if each.requires_grad}
        assert trained == {"layer2", "layer3", "layer4"}


def test_weights_describe_themselves():
    weights = models.get_weight("ResNet50_Weights.DEFAULT")
    assert weights is models.get_model_weights("resnet50").IMAGENET1K_V2 is pickle.loads(pickle.dumps(weights))
    assert weights.meta["categories"][:2] == ["tench", "goldfish"]
    assert weights.transforms()(clorch.zeros(3, 9, 9))[:, 0, 0].tolist() == pytest.approx(
        [-0.485 / 0.229, -0.456 / 0.224, -0.406 / 0.225]
    )


def test_a_model_of_ones_own_can_be_registered(monkeypatch):
    monkeypatch.setattr(_api, "BUILTIN_MODELS", {})

    class Line_Weights(models.WeightsEnum):
        FIRST = _api.Weights("line.pth", nn.Identity, {})

    @_api.register_model("line")
    def make(*, weights: Line_Weights | None = None, width=1):
        return nn.Linear(1, width)

    assert models.get_model("Line", width=2).out_features == 2
    assert models.get_weight("Line_Weights.FIRST").url == "line.pth"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: models.resnet18(weights="V9"), KeyError, "V9"),
        (lambda: models.resnet18(weights=models.VGG11_Weights.DEFAULT), TypeError, "ResNet18_Weights"),
        (lambda: models.resnet18(weights="DEFAULT", num_classes=3), ValueError, "num_classes=1000"),
        (lambda: models.resnext50_32x4d(groups=2), ValueError, "groups=32"),
        (lambda: models.resnet18(groups=2), ValueError, "groups=1"),
        (lambda: models.vit_h_14(pretrained=True), ValueError, "weights="),
        (lambda: models.detection.maskrcnn_resnet50_fpn(weights="DEFAULT", num_classes=3), ValueError, "=91"),
        (lambda: models.detection.maskrcnn_resnet50_fpn(trainable_backbone_layers=6), ValueError, "0 to 5"),
        (lambda: models.segmentation.fcn_resnet50(weights="DEFAULT", aux_loss=False), ValueError, "aux_loss=True"),
        (lambda: models.get_model("lenet"), ValueError, "Unknown model"),
    ],
)
def test_bad_arguments_are_refused_before_any_download(call, error, message):
    with pytest.raises(error, match=message):
        call()

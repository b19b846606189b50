"""Uses of `torchvision.models`. Each takes the library and its `models`, and returns tensors or text."""

import importlib
import warnings

import numpy as np

from tests.vision.models.cases import Cases, normal

CASES = Cases()
FAMILIES = "alexnet convnext* deeplab* densenet* efficientnet* fasterrcnn* maskrcnn* fcn* inception_v3"
FAMILIES += " mobilenet* resne* wide* squeezenet* vgg* vit*"
_NO_BACKBONE = {"weights_backbone": None}


def part(models, name):
    return importlib.import_module(f"{models.__name__}.{name}")


def build(models, name, **options):
    options = (_NO_BACKBONE if any(kind in name for kind in ("rcnn", "fcn", "deeplab")) else {}) | options
    return models.get_model(name, **options | ({"init_weights": True} if name == "inception_v3" else {}))


def description(model):
    shapes = [(key, tuple(value.shape)) for key, value in model.state_dict().items()]
    return f"{model}\n{shapes}\n{[parameter.requires_grad for parameter in model.parameters()]}"


def structure(lib, models, name):
    """The model's layers, parameters and published weights, as text."""
    with lib.device("meta"):
        lines = [description(build(models, name))]
    published = models.get_model_weights(name)
    for weights in published:
        facts = {key: weights.meta[key] for key in sorted(weights.meta) if key not in ("recipe", "_docs")}
        lines.append(f"{weights!r} {weights is published.DEFAULT} {weights.url} {weights.transforms()} {facts}")
    return "\n".join(lines)


def summary(lib, tensors):
    return lib.stack([tensor.detach().double().norm() for tensor in tensors if tensor is not None])


def reweighted(lib, model, dtype):
    """The last element of each initial weight. The model gets others, since drawn ones may differ in the last bit."""
    start = lib.stack([value.flatten()[-1].float() for value in model.state_dict().values()])
    pool = np.random.default_rng(0).standard_normal(10_007)
    for number, parameter in enumerate(model.to(dtype).parameters()):
        noise = np.resize(np.roll(pool, number), parameter.shape)
        is_matrix = parameter.ndim > 1
        parameter.data = lib.tensor(noise * (len(noise) / noise.size) ** 0.5 if is_matrix else noise / 9 + 0.5).to(
            dtype
        )
    return start


def exercised(lib, model, *shape):
    """The initial weights, the results in both modes, and the gradients. Doubles keep ReLUs from flipping."""
    start = reweighted(lib, model, lib.float64)
    images = normal(lib, *shape, dtype="float64").detach()
    trained = model(images)
    outputs = [trained] if lib.is_tensor(trained) else list(trained.values() if isinstance(trained, dict) else trained)
    sum((each - 1).square().mean() for each in outputs).backward()
    with lib.no_grad():
        return start, trained, summary(lib, [each.grad for each in model.parameters()]), model.eval()(images)


@CASES.add(
    ("alexnet", 63),
    ("convnext_tiny", 32),
    ("deeplabv3_mobilenet_v3_large", 24),
    ("deeplabv3_resnet50", 17),
    ("densenet121", 32),
    ("efficientnet_b0", 33),
    ("efficientnet_v2_s", 33),
    ("fcn_resnet50", 17),
    ("inception_v3", 299),
    ("mobilenet_v2", 33),
    ("mobilenet_v3_small", 33),
    ("resnet18", 33),
    ("squeezenet1_0", 32),
    ("squeezenet1_1", 32),
    ("vgg11_bn", 32),
    ("vit_b_32", 224),
)
def whole(lib, models, name, size):
    lib.manual_seed(0)
    options = {"deeplabv3": {"aux_loss": True}, "inception": {"transform_input": True}}.get(name.split("_")[0], {})
    return exercised(lib, build(models, name, num_classes=3, **options), 2, 3, size, size)


_SMALL = {
    "resnext": "ResNet(resnet.Bottleneck, [1, 2, 1, 2], 3, True, 2, 1, [False, False, True])",
    "densenet": "DenseNet(4, (2, 3), 6, 2, 0.2, 3, memory_efficient=True)",
    "mobilenet_v2": "MobileNetV2(3, 0.4, [[1, 16, 1, 1], [3, 24, 2, 2]], 4)",
    "mobilenet_v3": "mobilenet_v3_small(width_mult=0.2, reduced_tail=True, dilated=True, num_classes=3)",
    "efficientnet": """EfficientNet([efficientnet.FusedMBConvConfig(1, 3, 1, 8, 8, 1),
        efficientnet.FusedMBConvConfig(2, 3, 2, 8, 16, 2), efficientnet.MBConvConfig(2, 5, 2, 8, 12, 1, 2, 1.5)],
        0.2, 0.6, 3)""",
    "convnext": "ConvNeXt([convnext.CNBlockConfig(4, 8, 1), convnext.CNBlockConfig(8, None, 2)], 0.5, 0.1, 3)",
    "vit": "VisionTransformer(16, 4, 2, 2, 8, 12, 0.1, 0.0, 3, representation_size=5)",
    "vit_stem": """VisionTransformer(16, 4, 1, 2, 8, 12, num_classes=3,
        conv_stem_configs=[vision_transformer.ConvStemConfig(4, 3, 2)] * 2)""",
}


@CASES.add(*_SMALL)
def small(lib, models, name):
    lib.manual_seed(0)
    model = eval(_SMALL[name], dict(vars(models)))
    return description(model), exercised(lib, model, 3, 3, 16, 16)


@CASES.add()
def resampled_positions(lib, models):
    state = {"encoder.pos_embedding": normal(lib, 1, 10, 4), "heads.head.bias": normal(lib, 2)}
    return dict(models.vision_transformer.interpolate_embeddings(20, 4, state, reset_heads=True))


def scene(lib, dtype):
    """Three images of different sizes, of which one shows nothing."""
    rng, images, targets = np.random.default_rng(0), [], []
    boxes = [[[2, 3, 30, 25], [20, 10, 48, 38], [21, 11, 45, 36]], [[5, 5, 20, 40]], []]
    for own, size in zip(boxes, [(40, 50), (45, 33), (30, 30)], strict=True):
        images.append(lib.tensor(rng.random((3, *size)), dtype=dtype))
        corners, masks = lib.tensor(own, dtype=dtype).reshape(-1, 4), lib.tensor(rng.random((len(own), *size)) > 0.4)
        targets.append({"boxes": corners, "labels": lib.arange(len(own)) % 2 + 1, "masks": masks})
    return images, targets


def detected(lib, model, dtype):
    images, targets = scene(lib, dtype)
    start, losses = reweighted(lib, model, dtype), model(images, targets)
    sum(losses.values()).backward()
    with lib.no_grad():
        found = model.eval()(images)
        model.roi_heads.score_thresh = 1
        nothing = model(images[:1])
    return start, losses, summary(lib, [each.grad for each in model.parameters()]), found, nothing


_FEW = {"rpn_post_nms_top_n_train": 30, "rpn_post_nms_top_n_test": 10, "box_batch_size_per_image": 8}
_FEW |= {"box_detections_per_img": 4, "num_classes": 3, "min_size": (48, 64), "max_size": 72}


@CASES.add("fasterrcnn_mobilenet_v3_large_fpn", "fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn_v2")
def detector(lib, models, name):
    lib.manual_seed(0)
    return detected(lib, build(models, name, **_FEW), lib.float64)


@CASES.add()
def small_detector(lib, models):
    lib.manual_seed(0)
    faster, masked = part(models, "detection.faster_rcnn"), part(models, "detection.mask_rcnn")
    backbone = lib.nn.Conv2d(3, 4, 8, 8)
    model = masked.MaskRCNN(
        backbone,
        rpn_anchor_generator=part(models, "detection.rpn").AnchorGenerator(((16, 40),), ((0.5, 1.0, 2.0),)),
        box_roi_pool=faster.MultiScaleRoIAlign(["0"], 2, 2),
        box_head=faster.TwoMLPHead(16, 8),
        box_predictor=faster.FastRCNNPredictor(8, 3),
        mask_head=masked.MaskRCNNHeads(4, [4], 2),
        mask_predictor=masked.MaskRCNNPredictor(4, 4, 3),
        box_bg_iou_thresh=0.3,
        **_FEW | {"num_classes": None},
    )
    return description(model), detected(lib, model, lib.float32)


@CASES.add()
def backbones(lib, models):
    helpers = part(models, "detection.backbone_utils")
    with lib.device("meta"), warnings.catch_warnings(action="ignore"):
        made = [
            helpers.resnet_fpn_backbone("resnet18", False, lib.nn.BatchNorm2d, returned_layers=[2, 4]),
            helpers.mobilenet_backbone(backbone_name="mobilenet_v2", weights=None, fpn=False, trainable_layers=0),
            helpers.mobilenet_backbone(backbone_name="mobilenet_v3_small", weights=None, fpn=True),
        ]
    return [description(each) for each in made]

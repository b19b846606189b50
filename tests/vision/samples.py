"""Augmentations and whole samples, whose results were recorded from torchvision 0.28.

To record them again, run `python -m tests.vision.samples` where `import torchvision` works.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import PIL.Image

RECORDING = Path(__file__).with_name("samples_0_28.json")
SIZE = (21, 30)

# These take a sample with an image, masks, boxes in each format and key points.
MOVING = [
    "Resize((9, 41))",
    "Resize(12, InterpolationMode.NEAREST_EXACT, 14)",
    "CenterCrop((9, 33))",
    "Pad((1, -2, 3, 4), {tv.Mask: 7, 'others': 1})",
    "RandomCrop((24, 20), 1, True)",
    "RandomResizedCrop(8)",
    "RandomHorizontalFlip(1)",
    "RandomVerticalFlip(1)",
    "RandomRotation(90, expand=True)",
    "RandomRotation(40, 'bilinear', center=(3, 5), fill={tv.Mask: 7})",
    "RandomAffine(20, (0.1, 0.2), (0.8, 1.2), (1, 9, 3, 14))",
    "RandomPerspective(0.5, 1, fill=1)",
    "ElasticTransform((40, 60), (1, 2), fill=1)",
    "RandomZoomOut({tv.Image: (1, 0, 1), 'others': 0}, (1, 2), 0.8)",
    "ScaleJitter((20, 30), (0.5, 1.5))",
    "RandomShortestSize([8, 12, 30], 35)",
    "RandomResize(8, 30)",
    "Compose([SetClampingMode(None), RandomCrop(9), ClampBoundingBoxes('hard'), ClampKeyPoints()])",
    "Compose([ConvertBoundingBoxFormat('CXCYWH'), RandomGrayscale(1), RandomErasing(1), ToPureTensor()])",
    "ToDtype({tv.Image: lib.float64, tv.Mask: lib.int64, 'others': None}, True)",
    "Compose([RandomIoUCrop(), SanitizeBoundingBoxes()])",
    "Compose([RandomCrop(14), SanitizeBoundingBoxes(2, 9), SanitizeKeyPoints()])",
]
AUTOMATIC = [
    "RandAugment(3)",
    "RandAugment(2, 25, fill=1)",
    "AutoAugment()",
    "AutoAugment(AutoAugmentPolicy.CIFAR10)",
    "AutoAugment(AutoAugmentPolicy.SVHN, fill=(1, 0, 1))",
    "TrivialAugmentWide()",
    "AugMix(interpolation=InterpolationMode.NEAREST)",
    "AugMix(9, 2, 2, 0.5, False, InterpolationMode.NEAREST)",
]
ONE_IMAGE = [
    "RandomInvert()",
    "RandomPosterize(3, 1)",
    "RandomSolarize(0.4, 1)",
    "RandomAdjustSharpness(1.7, 1)",
    "RandomAutocontrast(1)",
    "RandomEqualize(1)",
    "FiveCrop((8, 9))",
    "TenCrop(8, True)",
    "lambda img: functional.adjust_gamma(img, 0.7, 1.1)",
]
BLENDING = ["RandomPerspective(p=1)", "ElasticTransform(30.0, 2.0)", "AugMix()"]
V2_ONLY = ["RandomPhotometricDistort(hue=(0, 0))", "RandomChannelPermutation()", "Compose([Grayscale(), RGB()])"]

CASES = {("v2", case): ("sample",) for case in MOVING}
CASES |= {("v1", case): ("PIL", "bytes") for case in AUTOMATIC + ONE_IMAGE + BLENDING}
CASES |= {("v2", case): ("PIL", "bytes", "floats") for case in AUTOMATIC + ONE_IMAGE + BLENDING + V2_ONLY}
CASES |= {
    ("v1", "LinearTransformation(lib.eye(1890).roll(1, 0), lib.ones(1890))"): ("floats",),
    ("v2", "JPEG((20, 90))"): ("PIL", "bytes"),
    ("v2", "GaussianNoise(0.1)"): ("bytes", "floats"),
    ("v2", "MixUp(alpha=0.4, num_classes=3)"): ("batch",),
    ("v2", "CutMix(num_classes=3)"): ("batch",),
    ("v2", "Compose([CutMix(num_classes=3), MixUp()])"): ("batch",),
    ("v2", "Compose([UniformTemporalSubsample(2), RandomCrop(9), Grayscale(), AugMix()])"): ("video",),
}


def source(lib, tv, kind, seed):
    random = np.random.RandomState(seed)
    picture = random.randint(20, 230, (*SIZE, 3)).astype(np.uint8)
    levels = lib.tensor(picture.transpose(2, 0, 1).copy())
    frames = lib.stack([levels, levels.flip(0), levels.flip(1)]).float() / 255
    simple = {"PIL": PIL.Image.fromarray(picture), "bytes": levels, "floats": frames[0], "video": tv.Video(frames)}
    if kind != "sample":
        return (frames, lib.tensor([0, 2, 1])) if kind == "batch" else simple[kind]
    starts, sides = random.uniform(0, 11, (4, 2)) * (1.7, 1), random.uniform(2, 10, (4, 2))
    boxes = {"XYXY": [starts, starts + sides], "XYWH": [starts, sides], "CXCYWH": [starts + sides / 2, sides]}
    target = {
        f"{format} {dtype}": tv.BoundingBoxes(np.hstack(halves).astype(dtype), format=format, canvas_size=SIZE)
        for format, halves in boxes.items()
        for dtype in ("float32", "int64")
    }
    target["points"] = tv.KeyPoints(np.stack([starts, starts + sides], 1).astype(np.float32), canvas_size=SIZE)
    target["masks"] = tv.Mask(random.randint(0, 2, (4, *SIZE)).astype(np.uint8))
    target["classes"] = tv.Mask(random.randint(0, 9, SIZE))
    return tv.Image(frames[0]), target | {"labels": lib.arange(4), "name": "x"}


def parts(result):
    if isinstance(result, dict | list | tuple):
        return [part for each in (result.values() if isinstance(result, dict) else result) for part in parts(each)]
    return [] if isinstance(result, str) else [result]


def outcome(lib, vision, version, case, kind, seed):
    """What each part of the result is, its numbers, and the generator's next number."""
    module = vision.transforms.v2 if version == "v2" else vision.transforms
    transform = eval(case, vars(module) | {"lib": lib, "tv": vision.tv_tensors})
    given = source(lib, vision.tv_tensors, kind, seed)
    lib.manual_seed(seed)
    found = parts(transform(given))
    arrays = [np.asarray(part) for part in found]
    facts = [
        [type(part).__name__, str(array.dtype), array.shape, *map(str, getattr(part, "canvas_size", ()))]
        + [str(getattr(part, name, "")) for name in ("format", "clamping_mode")]
        for part, array in zip(found, arrays, strict=True)
    ]
    return facts, arrays, lib.randint(10**6, ()).item()


def figures(lib, vision, version, case, kind):
    """For several seeds together: a checksum of the types, shapes and draws, and a randomly weighted sum."""
    outcomes = [outcome(lib, vision, version, case, kind, seed) for seed in range(6 if case in AUTOMATIC else 2)]
    numbers = np.concatenate([array.ravel() for _, arrays, _ in outcomes for array in arrays]).astype(float)
    total = numbers @ np.random.RandomState(1).uniform(0.5, 1, len(numbers))
    return [zlib.crc32(str([(facts, draw) for facts, _, draw in outcomes]).encode()), round(total, 3)]


if __name__ == "__main__":
    import torch
    import torchvision.transforms.v2

    lines = [
        f"{json.dumps(' '.join(key))}: {json.dumps([figures(torch, torchvision, *key, kind) for kind in kinds])}"
        for key, kinds in CASES.items()
    ]
    RECORDING.write_text("{\n" + ",\n".join(lines) + "\n}\n")

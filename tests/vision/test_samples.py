import copy
import json
import pickle

import numpy as np
import pytest

import clorch
from clorch import vision
from clorch.utils.data import DataLoader, default_collate
from clorch.vision import tv_tensors as tv
from clorch.vision.transforms import v2
from clorch.vision.transforms.v2 import functional as F
from tests.vision.samples import CASES, MOVING, RECORDING, SIZE, figures, parts, source

RECORDED = json.loads(RECORDING.read_text())


def boxes(rows=((1, 2, 8, 9),), format="XYXY", **options):
    return tv.BoundingBoxes(rows, format=format, canvas_size=SIZE, **options)


def picture():
    return tv.Image(source(clorch, tv, "floats", 0))


def built(case):
    return eval(case, vars(v2) | {"lib": clorch, "tv": tv})


@pytest.mark.parametrize(("version", "case"), CASES)
def test_seed_gives_torchvisions_sample(version, case):
    for kind, (checksum, total) in zip(CASES[version, case], RECORDED[f"{version} {case}"], strict=True):
        # These blend bytes as floats, so the last bit of a weight can move one to the next level.
        blends_bytes = case.startswith(("AugMix", "Elastic")) and kind in ("PIL", "bytes")
        found = figures(clorch, vision, version, case, kind)
        assert found == [checksum, pytest.approx(total, abs=2 if blends_bytes else 0.01, rel=0)], kind


@pytest.mark.parametrize("case", MOVING)
def test_a_sample_with_no_objects_keeps_one_canvas(case):
    case = case.replace("90, expand", "(90, 90), expand")  # At other angles torchvision's canvases differ by a pixel.
    target = {"boxes": boxes(clorch.zeros(0, 4)), "masks": tv.Mask(clorch.zeros(0, *SIZE, dtype=clorch.uint8))}
    target |= {"points": tv.KeyPoints(clorch.zeros(0, 2, 2), canvas_size=SIZE), "labels": clorch.zeros(0)}
    image, moved = built(case)(picture(), target)
    assert [len(part) for part in parts(moved)] == [0] * 4 and moved["masks"].shape[1:] == image.shape[1:]
    assert getattr(moved["boxes"], "canvas_size", SIZE) == image.shape[1:]


def test_boxes_alone_and_the_frames_of_a_video_move_as_with_an_image():
    transform, results = v2.Compose([v2.RandomResizedCrop(9), v2.RandomAffine(9, (0.1, 0.1))]), []
    for sample in ((picture(), boxes()), boxes(), tv.Video(clorch.stack([picture()] * 2))):
        clorch.manual_seed(0)
        results.append(transform(sample))
    (image, moved), alone, video = results
    assert moved.tolist() == alone.tolist() != boxes().tolist()
    assert type(video) is tv.Video and video.tolist() == [image.tolist()] * 2


def test_only_copying_and_moving_keep_the_type():
    given = boxes([[1.0, 2, 3, 4]], "XYWH", clamping_mode=None)
    kept = [given.clone(), given.detach(), given.to(clorch.float64), given.clone().requires_grad_()]
    kept += [copy.deepcopy(given), pickle.loads(pickle.dumps(given)), tv.wrap(given + 0, like=given)]
    assert {(type(each), each.format.name, each.canvas_size, each.clamping_mode) for each in kept} == {
        (tv.BoundingBoxes, "XYWH", SIZE, None)
    }
    lost = [given + 1, given[0], given.float(), given.clone().add_(1), clorch.zeros(1).to(given), clorch.cat([given])]
    assert {type(each) for each in lost} == {clorch.Tensor}
    assert repr(given).endswith("4.]], format=BoundingBoxFormat.XYWH, canvas_size=(21, 30), clamping_mode=None)")


def test_set_return_type_keeps_the_type_through_every_op():
    with tv.set_return_type("TVTensor"):
        results = [boxes() + 1, clorch.cat([boxes(), boxes()]), *boxes().chunk(1)]
        moved = v2.RandomRotation((9, 9))(boxes())
    assert {(type(each), each.canvas_size) for each in results} == {(tv.BoundingBoxes, SIZE)}
    assert type(boxes() + 1) is clorch.Tensor and moved.tolist() == F.rotate(boxes(), 9).tolist()


def test_gradients_reach_boxes():
    corners = clorch.tensor([[1.0, 2, 8, 9]], requires_grad=True)
    F.resize(F.hflip(boxes(corners)), (42, 90)).sum().backward()
    assert corners.grad.tolist() == [[-3, 2, -3, 2]]


def test_kernels_take_plain_tensors_and_their_facts():
    moved, canvas = F.resize_bounding_boxes(clorch.tensor([[[1, 2, 8, 9]]]), SIZE, [42])
    assert (moved.tolist(), canvas) == ([[[2, 4, 16, 18]]], (42, 60))
    assert F.pad_mask(mask=clorch.ones(1, 1), padding=[1, 0], fill=7).tolist() == [[7, 1, 7]]
    assert F.to_dtype_image(image=clorch.full((1, 1, 1), 51, dtype=clorch.uint8), scale=True).item() == pytest.approx(
        0.2
    )
    assert all(pickle.loads(pickle.dumps(each)) is each for each in (F.resize, F.hflip, F.crop_mask, F.invert_video))


def test_a_type_of_ones_own_passes_through_until_it_has_a_kernel():
    class Depth(tv.TVTensor): ...

    depth = clorch.ones(2, 2).as_subclass(Depth)
    assert v2.Pad(1)(picture(), depth)[1] is depth
    F.register_kernel("pad", Depth)(lambda inpt, padding, fill, padding_mode: tv.wrap(inpt * padding, like=inpt))
    padded = v2.Pad(3)(picture(), depth)[1]
    assert type(padded) is Depth and padded.sum() == 12


def test_a_subclass_sees_every_part_and_can_call_kernels():
    class Halve(v2.Transform):
        def make_params(self, flat_inputs):
            return {"size": [side // 2 for side in v2.query_size(flat_inputs)]}

        def transform(self, inpt, params):
            return self._call_kernel(F.resize, self._call_kernel(F.invert, inpt), **params)

    image, target = Halve()(picture(), {"boxes": boxes(), "id": 3})
    assert image.shape == (3, 10, 15) and target["boxes"].tolist() == [[0, 0, 4, 4]] and target["id"] == 3


def test_sanitizing_takes_the_labels_that_a_function_names():
    target = {"boxes": boxes([[0, 0, 0, 5], [1, 2, 8, 9]]), "area": clorch.tensor([0, 49]), "crowd": clorch.ones(2)}
    kept = v2.SanitizeBoundingBoxes(labels_getter=lambda sample: (sample["area"], sample["crowd"]))(target)
    assert [part.tolist() for part in kept.values()] == [[[1, 2, 8, 9]], [49], [1]]


def test_a_loader_mixes_the_images_that_it_collates():
    mix, samples = v2.CutMix(num_classes=2), [(tv.Image(clorch.full((1, 9, 9), float(n))), n) for n in (0, 1)]
    clorch.manual_seed(1)
    [(images, labels)] = DataLoader(samples, 2, collate_fn=lambda batch: mix(*default_collate(batch)))
    assert 0 < labels[0, 1] < 1
    np.testing.assert_allclose(images.mean((1, 2, 3)), labels[:, 1], atol=1e-6)


@pytest.mark.parametrize("case", ["RandomPhotometricDistort(p=1)", "RandomAdjustSharpness(2, 1)", "AugMix()"])
def test_images_that_need_gradients_get_the_same_colours(case):
    results = []
    for tracked in (False, True):
        clorch.manual_seed(0)
        results.append(v2.Compose([built(case), v2.RandomAutocontrast(1)])(picture().requires_grad_(tracked)))
    assert results[1].requires_grad
    np.testing.assert_allclose(results[0].numpy(), results[1].detach().numpy(), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.hflip(boxes([[1, 2, 3, 4, 5.0]], "XYWHR")), NotImplementedError, "rotated boxes"),
        (lambda: F.resize(boxes([[1.0] * 8], "XYXYXYXY"), 9), NotImplementedError, "rotated boxes"),
        (lambda: boxes([[[1, 2, 3, 4]]]), ValueError, "1 or 2 dimensions"),
        (lambda: boxes(clamping_mode="firm"), ValueError, "clamping_mode"),
        (lambda: tv.Video(picture()), ValueError, "at least 4"),
        (lambda: F.pad(boxes(), 1, padding_mode="edge"), ValueError, "constant mode"),
        (lambda: F.invert(boxes()), TypeError, "but got BoundingBoxes"),
        (lambda: F.clamp_bounding_boxes(clorch.ones(1, 4)), ValueError, "format and canvas_size"),
        (lambda: F.elastic(picture(), clorch.zeros(1, 2, 2, 2)), ValueError, "displacement needs"),
        (lambda: F.register_kernel("resize", tv.Mask), ValueError, "own subclass"),
        (lambda: v2.RandAugment()(picture(), boxes()), TypeError, "cannot take boxes"),
        (lambda: v2.RandAugment()(picture(), picture()), TypeError, "found 2"),
        (lambda: v2.FiveCrop(3)(picture(), boxes()), TypeError, "cannot take boxes"),
        (lambda: v2.RandomIoUCrop()(picture()), TypeError, "BoundingBoxes"),
        (lambda: v2.RandomCrop(3)(picture()[:, :9], boxes()), ValueError, "one size"),
        (lambda: v2.SanitizeBoundingBoxes()({"boxes": boxes()}), ValueError, "labels_getter"),
        (lambda: v2.SanitizeBoundingBoxes()({"b": boxes(), "labels": clorch.ones(2)}), ValueError, "but 2 labels"),
        (lambda: v2.MixUp()(*source(clorch, tv, "batch", 0)), ValueError, "num_classes"),
        (lambda: v2.MixUp()(picture(), clorch.eye(3)), ValueError, "batch of 3 in 4"),
        (lambda: vision.transforms.functional.equalize(picture()), TypeError, "uint8"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()

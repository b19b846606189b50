import pytest

import clorch
from clorch.vision import ops
from tests.vision.models.op_cases import CASES, boxes, normal, regions
from tests.vision.models.recorded import assert_recorded

# These have a form of their own for XLA.
ALWAYS_COMPILED = ("roi_align -1 True", "ps_roi_align 2", "pooling roi_pool")
RUNS = [
    pytest.param(name, executor, marks=[] if executor == "cold" or name in ALWAYS_COMPILED else pytest.mark.long)
    for name in CASES
    for executor in ("cold", "hot")
]


@pytest.mark.parametrize(("name", "chosen"), RUNS)
def test_results_are_torchvisions(name, chosen):
    with clorch.executor(chosen):
        assert_recorded(clorch, CASES[name](clorch, ops), name)


IMAGES, BOXES, OFFSET, WEIGHT = (
    clorch.ones(2, 4, 5, 5),
    boxes(clorch, 3),
    clorch.ones(2, 18, 3, 3),
    clorch.ones(4, 4, 3, 3),
)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.nms(BOXES[:, :3], BOXES[:, 0], 0.5), RuntimeError, r"\[3, 3\]"),
        (lambda: ops.nms(BOXES.long(), BOXES[:, 0].long(), 0.5), NotImplementedError, "floating"),
        (lambda: ops.nms(BOXES.double(), BOXES[:, 0], 0.5), RuntimeError, "same type"),
        (lambda: ops.batched_nms(BOXES, BOXES[:, 0], BOXES[:2, 0], 0.5), RuntimeError, "category"),
        (lambda: ops.box_convert(BOXES, "XYXY", "xywh"), ValueError, "XYXY"),
        (lambda: ops.box_convert(BOXES, "xyxy", "xywhr"), NotImplementedError, "rotated"),
        (lambda: ops.box_area(BOXES, "xywhr"), ValueError, "xywhr"),
        (lambda: ops.box_iou(BOXES, BOXES, "cxcywhr"), RuntimeError, "rotated"),
        (lambda: ops.roi_align(IMAGES, BOXES, 2), AssertionError, "K, 5"),
        (lambda: ops.roi_align(IMAGES, [regions(clorch)], 2), AssertionError, "L, 4"),
        (lambda: ops.roi_align(IMAGES.double(), [BOXES], 2), RuntimeError, "same type"),
        (lambda: ops.roi_pool(IMAGES, [BOXES] * 3, 2), IndexError, "2"),
        (lambda: ops.ps_roi_pool(IMAGES, [BOXES], 3), RuntimeError, "multiple"),
        (lambda: ops.deform_conv2d(IMAGES, OFFSET[:, :9], WEIGHT), RuntimeError, "multiple of 18"),
        (lambda: ops.deform_conv2d(IMAGES, OFFSET, WEIGHT, padding=1), RuntimeError, "offset must have size"),
        (lambda: ops.deform_conv2d(IMAGES, OFFSET, WEIGHT, mask=OFFSET), RuntimeError, "mask must have size"),
        (lambda: ops.sigmoid_focal_loss(BOXES, BOXES, alpha=2), ValueError, "alpha"),
        (lambda: ops.distance_box_iou_loss(BOXES, BOXES, "max"), ValueError, "max"),
        (lambda: ops.stochastic_depth(IMAGES, 0.5, "column"), ValueError, "column"),
        (lambda: ops.drop_block2d(IMAGES, 0.5, 2), ValueError, "odd"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_box_that_is_not_finite_spoils_no_other():
    input, rois = normal(clorch, 2, 3, 10, 12), regions(clorch)[:3]
    spoilt = clorch.cat([rois, clorch.tensor([[0, clorch.nan, 0, 5, 5], [1, 0, 0, clorch.inf, 5]])])
    for pool in ops.roi_align, ops.roi_pool:
        clorch.testing.assert_close(pool(input, spoilt, 2)[:3], pool(input, rois, 2))


@pytest.mark.long
def test_deformable_convolution_has_second_derivatives():
    shapes = (1, 2, 3, 3), (1, 8, 2, 2), (1, 2, 2, 2)
    inputs = tuple(normal(clorch, *shape, dtype="float64") for shape in shapes)
    assert clorch.autograd.gradgradcheck(ops.deform_conv2d, inputs, fast_mode=True)


def test_meta_tensors_give_shapes():
    images, some, offset, weight = (each.to("meta") for each in (IMAGES, BOXES, OFFSET, WEIGHT))
    assert ops.roi_align(images, [some], 2).shape == (3, 4, 2, 2)
    assert ops.deform_conv2d(images, offset, weight).shape == (2, 4, 3, 3)

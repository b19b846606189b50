"""Calls of `torchvision.ops`. Each takes the library and its `ops`, and returns tensors or text."""

import numpy as np

from tests.vision.models.cases import Cases, normal

CASES = Cases()


def boxes(lib, count, seed=0, reach=12.0):
    rng = np.random.default_rng([seed, count])
    corners, sides = rng.uniform(-0.2, 0.9, (count, 2)), rng.uniform(0.02, 0.7, (count, 2))
    return lib.tensor((np.hstack([corners, corners + sides]) * reach).astype(np.float32))


def regions(lib):
    """Also boxes that are empty, inside out, wholly outside, far too large, and on halves of pixels."""
    odd = [[3, 3, 3, 3], [8, 9, 2, 1], [40, 40, 50, 50], [-30, -20, 45, 33], [0.5, 1.5, 6.5, 8.5], [-2.5, 0, 12, 10]]
    corners = lib.cat([boxes(lib, 9), lib.tensor(odd)])
    return lib.cat([lib.arange(15.0)[:, None] % 2, corners], 1)


def with_gradients(lib, result, *inputs):
    return result, lib.autograd.grad(result, inputs, normal(lib, *result.shape, seed=9).detach().to(result.dtype))


@CASES.add("float32", "int64")
def conversions(lib, ops, dtype):
    upright = (boxes(lib, 6) * 9).to(getattr(lib, dtype))
    rotated = lib.cat([upright.abs() + 1, lib.arange(-170, 170, 60)[:, None]], 1)
    starts = {"xyxy xywh cxcywh": upright, "xywhr cxcywhr xyxyxyxy": rotated}
    return [
        ops.box_convert(ops.box_convert(start, names.split()[0], source), source, target)
        for names, start in starts.items()
        for source in names.split()
        for target in names.split()
    ]


@CASES.add("box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou")
def overlaps(lib, ops, name):
    first, second, overlap = boxes(lib, 6).requires_grad_(), boxes(lib, 4), getattr(ops, name)
    others = overlap(first.view(2, 3, 4), second.view(2, 2, 4)), overlap(first[:0], second)
    narrow = [overlap((first * 40).to(dtype), (second * 40).to(dtype)) for dtype in (lib.int16, lib.float16)]
    return with_gradients(lib, overlap(first, second), first), others, narrow


@CASES.add("xywh", "cxcywh", "xywhr", "cxcywhr", "xyxyxyxy")
def overlaps_in_format(lib, ops, fmt):
    if fmt in ("xywh", "cxcywh"):
        first, second = (ops.box_convert(boxes(lib, count), "xyxy", fmt) for count in (6, 4))
        return ops.box_iou(first, second, fmt), ops.box_area(first, fmt)
    angles = lib.tensor([0.0, 0, 90, 45, 30, -120, 180, 10])[:, None]
    rotated = ops.box_convert(lib.cat([ops.box_convert(boxes(lib, 8), "xyxy", "cxcywh"), angles], 1), "cxcywhr", fmt)
    return ops.box_iou(rotated[:6], rotated[2:], fmt)


@CASES.add("generalized", "distance", "complete")
def overlap_losses(lib, ops, kind):
    loss = getattr(ops, f"{kind}_box_iou_loss")
    first = lib.cat([boxes(lib, 8), lib.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2]])]).requires_grad_()
    second = lib.cat([boxes(lib, 8, 1), lib.tensor([[2.0, 0, 4, 2], [0, 0, 2, 2]])]).requires_grad_()
    reduced = loss(first, second, "sum"), loss(first.half(), second.half(), "mean"), loss(first[:0], second[:0], "mean")
    return with_gradients(lib, loss(first, second), first, second), reduced


@CASES.add()
def box_helpers(lib, ops):
    some, masks = boxes(lib, 8), normal(lib, 6, 5, 7) > 1.7
    clipped = ops.clip_boxes_to_image(some.view(2, 4, 4), (7, 9))
    return clipped, ops.remove_small_boxes(some, 3), ops.masks_to_boxes(masks), ops.masks_to_boxes(masks[:0])


@CASES.add(0, 40, 700, 1300)
def suppression(lib, ops, count):
    some, scores = boxes(lib, count), normal(lib, count).detach().round(decimals=1)
    distinct = normal(lib, count).detach()
    kept = [ops.nms(some, scores, threshold) for threshold in (0, 0.3, 0.7)]
    return kept, ops.batched_nms(some, distinct, lib.arange(count) % 3, 0.4)


@CASES.add()
def suppression_at_the_edges(lib, ops):
    same, thin = lib.tensor([[0.0, 0, 1, 1]] * 3), lib.tensor([[0.0, 0, 1, 1], [0, 0, 1, 0.1], [0, 0.5, 1, 1]])
    scores = lib.tensor([1.0, 1, 1])
    unordered = ops.nms(same, lib.tensor([1, lib.nan, 2]), 0.5)
    return unordered, ops.nms(same * 0, scores, 0.5), ops.nms(thin, scores, 0.1), ops.nms(thin, scores, 0.5)


@CASES.add((-1, False), (-1, True), (2, False), (3, True))
def roi_align(lib, ops, ratio, aligned):
    input = normal(lib, 2, 3, 10, 12)
    return with_gradients(lib, ops.roi_align(input, regions(lib), (2, 3), 0.75, ratio, aligned), input)


@CASES.add(-1, 2)
def ps_roi_align(lib, ops, ratio):
    input = normal(lib, 2, 12, 10, 12)
    return with_gradients(lib, ops.ps_roi_align(input, regions(lib), (2, 3), 0.75, ratio), input)


@CASES.add("roi_pool", "ps_roi_pool")
def pooling(lib, ops, name):
    input = normal(lib, 2, 12, 10, 12).detach().round().requires_grad_()
    return with_gradients(lib, getattr(ops, name)(input, regions(lib), (2, 3)), input)


@CASES.add("RoIAlign", "RoIPool", "PSRoIAlign", "PSRoIPool")
def pooling_layers(lib, ops, name):
    layer = getattr(ops, name)(2, 0.5, *[2] * ("Align" in name))
    input, lists = normal(lib, 3, 4, 6, 7, dtype="float64"), [boxes(lib, count).double() for count in (2, 0, 3)]
    return repr(layer), layer(input, lists), with_gradients(lib, layer(input, lists[1:2]), input)


@CASES.add()
def pyramid(lib, ops):
    lib.manual_seed(0)
    network = ops.FeaturePyramidNetwork([2, 3], 4, ops.feature_pyramid_network.LastLevelP6P7(3, 4), lib.nn.BatchNorm2d)
    inputs = {"fine": normal(lib, 2, 2, 15, 16), "coarse": normal(lib, 2, 3, 8, 8)}
    maps, pool = network(inputs), ops.MultiScaleRoIAlign(["fine", "coarse", "p6"], 2, 2, canonical_scale=60)
    pooled = pool(maps, [boxes(lib, 7, reach=120), boxes(lib, 5, reach=120)], [(120, 100), (90, 128)])
    return repr(network), repr(pool), " ".join(maps), maps["p7"], with_gradients(lib, pooled, *inputs.values())


@CASES.add((1, 1, False), (2, 3, True), (3, 2, True))
def deformable(lib, ops, groups, offset_groups, is_masked):
    lib.manual_seed(0)
    layer = ops.DeformConv2d(6, 6, (3, 2), (2, 1), (1, 0), (1, 2), groups, bias=is_masked)
    input, offset = normal(lib, 2, 6, 7, 6), normal(lib, 2, 12 * offset_groups, 4, 4)
    masks = [normal(lib, 2, 6 * offset_groups, 4, 4)] * is_masked
    # Training starts from offsets of zero, where every point is on a kink.
    results = [layer(input, moved, *masks) for moved in (offset * 2, offset - offset.detach())]
    gradients = [with_gradients(lib, each, input, offset, *masks, *layer.parameters()) for each in results]
    return repr(layer), gradients, layer(input[:0], offset[:0], *(mask[:0] for mask in masks))


@CASES.add((0.25, 2, "none"), (-1, 0.5, "sum"))
def focal_loss(lib, ops, *options):
    logits = normal(lib, 4, 5)
    return with_gradients(lib, ops.sigmoid_focal_loss(logits * 3, (logits.flip(0) > 0).float(), *options), logits)


@CASES.add()
def dropping(lib, ops):
    lib.manual_seed(0)
    layers = [ops.StochasticDepth(p, mode) for p in (0.4, 1.0) for mode in ("row", "batch")]
    layers += [ops.DropBlock2d(0.3, 3), ops.DropBlock2d(0.3, 9, inplace=True), ops.DropBlock3d(0.2, 3)]
    input = normal(lib, 6, 2, 5, 6)
    inputs = [input.view(1, 2, 6, 5, 6) if "3d" in repr(layer) else input for layer in layers]
    trained = [layer(each.clone()) for layer, each in zip(layers, inputs, strict=True)]
    return repr(layers), trained, [layer.eval()(each) for layer, each in zip(layers, inputs, strict=True)]


@CASES.add()
def shared_layers(lib, ops):
    lib.manual_seed(0)
    frozen, trained = ops.FrozenBatchNorm2d(3, 0.1), lib.nn.BatchNorm2d(3)
    trained(normal(lib, 2, 3, 4, 4))
    frozen.load_state_dict(trained.state_dict())
    model = lib.nn.Sequential(
        frozen,
        ops.Conv2dNormActivation(3, 4, (3, 5), dilation=2),
        ops.Conv2dNormActivation(4, 4, norm_layer=None, activation_layer=lib.nn.GELU, inplace=None),
        ops.SqueezeExcitation(4, 2),
        ops.Permute([0, 2, 3, 1]),
        ops.MLP(4, [5, 2], lib.nn.LayerNorm, dropout=0.2),
    )
    return (
        repr(model),
        " ".join(model.state_dict()),
        repr(ops.Conv3dNormActivation(1, 2)),
        model(normal(lib, 2, 3, 5, 6)),
    )


@CASES.add()
def under_autocast(lib, ops):
    input, some = normal(lib, 2, 2, 6, 6).detach().round(), boxes(lib, 5).round()
    with lib.autocast("cpu"):
        pooled = ops.roi_align(input.bfloat16(), [some, some], 1, sampling_ratio=1)
        deformed = ops.deform_conv2d(input, normal(lib, 2, 2, 6, 6, seed=1), normal(lib, 3, 2, 1, 1))
        return pooled, ops.nms(some, some[:, 0].bfloat16(), 0.2), deformed

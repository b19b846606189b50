import copy
import json
import pickle
from collections import namedtuple

import numpy as np
import PIL.Image
import pytest
import torch

import clorch
from clorch._runtime.record import segment
from clorch.vision import transforms
from clorch.vision.transforms import functional as F
from clorch.vision.transforms import v2
from tests.oracle import assert_matches, with_gradients
from tests.vision.recorded import CASES, PICTURE, RECORDING, figures, image

RECORDED = json.loads(RECORDING.read_text())
VERSIONS = {"v1": transforms, "v2": v2}


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("case", CASES)
def test_seed_gives_torchvisions_result(case, version, request):
    if (version, case) == ("v1", "Resize(9, 2, antialias=False)"):
        request.applymarker(pytest.mark.xfail(reason="float rounding decides a byte that lies halfway between levels"))
    for kind, expected in zip(CASES[case], RECORDED[f"{version} {case}"], strict=True):
        found = figures(clorch, VERSIONS[version], case, image(clorch, kind))
        assert found[0] == expected[0] and found[1:] == pytest.approx(expected[1:], abs=1e-3, rel=0), kind


def test_bytes_halfway_between_levels_are_rounded_to_a_neighbour():
    exact = torch.nn.functional.interpolate(image(torch, "uint8")[None].double(), (9, 12), mode="bilinear")[0]
    assert np.abs(F.resize(image(clorch, "uint8"), 9, antialias=False).numpy() - exact.numpy()).max() < 0.501


def test_tensors_that_need_gradients_give_the_same_pixels():
    steps = [
        v2.RandomCrop(20, 3, fill=0.5),
        v2.Pad(2, padding_mode="reflect"),
        v2.RandomHorizontalFlip(1),
        v2.RandomAffine(20, interpolation="bilinear"),
        v2.ColorJitter(0.2, 0.2, 0.2, 0.2),
        v2.Resize(11),
        v2.GaussianBlur(3),
        v2.Normalize([0.5], [0.25]),
    ]
    results = []
    for tracked in (False, True):
        clorch.manual_seed(0)
        results.append(v2.Compose(steps)(image(clorch, "float").requires_grad_(tracked)))
    assert results[1].requires_grad
    np.testing.assert_allclose(results[0].numpy(), results[1].detach().numpy(), atol=1e-5)


def test_gradients_are_those_of_pytorchs_ops():
    ours, theirs = (image(lib, "float")[None].requires_grad_() for lib in (clorch, torch))
    expected = (torch.nn.functional.interpolate(theirs, (7, 9), mode="bilinear", antialias=True).flip(-1) - 1) / 2
    found = F.normalize(F.hflip(F.resize(ours, (7, 9))), [1], [2])
    assert_matches(with_gradients(clorch, found, ours), with_gradients(torch, expected, theirs))


def test_a_batch_gets_one_treatment():
    transform = transforms.Compose([transforms.RandomRotation(30), transforms.ColorJitter(0.3, 0.3, 0.3, 0.3)])
    batch = clorch.stack([image(clorch, "float"), image(clorch, "float").flip(0)])
    results = []
    for source in (batch, *batch):
        clorch.manual_seed(0)
        results.append(transform(source))
    clorch.testing.assert_close(results[0], clorch.stack(results[1:]))


def test_a_sample_is_transformed_without_tracing(monkeypatch):
    steps = [v2.ToImage(), v2.RandomResizedCrop(200), v2.RandomRotation(9), v2.ToDtype(clorch.float32, scale=True)]
    steps += [v2.RandomResizedCrop(190), v2.ColorJitter(0.1, 0.1, 0.1, 0.1), v2.GaussianBlur(3), v2.Normalize([0], [2])]
    monkeypatch.setattr(segment, "record", lambda *arguments: pytest.fail("a kernel was recorded"))
    monkeypatch.setattr("clorch._runtime.execute.cold.run_kernel", lambda *arguments: pytest.fail("a kernel was run"))
    assert v2.Compose(steps)(image(clorch, "RGB").resize((300, 250))).shape == (3, 190, 190)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "I", "F"])
def test_pil_images_survive_a_round_trip(mode):
    source = PIL.Image.fromarray(PICTURE).convert(mode)
    tensor = F.pil_to_tensor(source)
    assert tensor.shape == (len(mode), 21, 30)
    assert F.to_pil_image(tensor, mode).tobytes() == source.tobytes()


def test_to_tensor_scales_only_bytes_and_copies():
    array = PICTURE.astype(np.float32)
    tensor = F.to_tensor(array)
    array[...] = 0
    assert_matches(tensor, image(torch, "uint8").float())
    assert_matches(F.to_tensor(PICTURE), image(torch, "float"), tolerance=1e-9)
    assert F.to_tensor(image(clorch, "L").convert("1")).unique().tolist() == [0, 1]


def test_results_do_not_alias_a_shared_input():
    array = np.ones((3, 4, 1), np.float32)
    results = [F.hflip(clorch.from_numpy(array)), F.pad(clorch.from_numpy(array), 0)]
    array[...] = 0
    assert [result.sum().item() for result in results] == [12, 12]


def test_inplace_transforms_write_to_their_input():
    tensor = clorch.ones(1, 2, 2)
    assert F.normalize(tensor, [0.5], [0.25], inplace=True) is tensor
    assert F.erase(tensor, 0, 1, 2, 1, clorch.tensor(7.0), inplace=True) is tensor
    assert tensor.tolist() == [[[2, 7], [2, 7]]]


@pytest.mark.parametrize("box", [(-2, -3, 30, 40), (15, 25, 10, 10), (-9, -9, 4, 4), (40, 2, 3, 3)])
def test_crops_past_the_edge_are_black_as_in_pillow(box):
    assert F.crop(image(clorch, "uint8"), *box).tolist() == F.pil_to_tensor(F.crop(image(clorch, "RGB"), *box)).tolist()


def test_padding_keeps_a_palette():
    source = image(clorch, "RGB").convert("P")
    for mode in ("constant", "reflect"):
        assert F.crop(F.pad(source, 2, 5, mode), 2, 2, 21, 30).convert("RGB") == source.convert("RGB")


def test_v2_makes_a_quarter_turn_that_expands_exactly():
    turned = v2.functional.rotate(image(clorch, "uint8"), 90, expand=True)
    assert turned.tolist() == np.rot90(PICTURE).transpose(2, 0, 1).tolist()


def test_v2_treats_every_image_alike_and_passes_labels_on():
    Pair = namedtuple("Pair", "image mask")
    steps = [v2.ToImage(), v2.RandomResizedCrop(9), v2.RandomHorizontalFlip(), v2.ToDtype(clorch.float32, scale=True)]
    label = clorch.tensor([1, 2])
    pair, rest = v2.Compose(steps)(Pair(image(clorch, "RGB"), PICTURE), {"label": label, "name": "x"})
    assert pair.image.shape == (3, 9, 9) and pair.image.max() <= 1 and clorch.equal(pair.image, pair.mask)
    assert rest["label"] is label and rest["name"] == "x"


@pytest.mark.parametrize(
    "step",
    [
        lambda img: img.clone(),
        lambda img: img.detach(),
        lambda img: img.to(clorch.float32),
        copy.deepcopy,
        lambda img: pickle.loads(pickle.dumps(img)),
        lambda img: v2.functional.hflip(inpt=img),
        lambda img: v2.functional.to_dtype(img, scale=True),
        lambda img: v2.functional.to_image(img + 1),
    ],
)
def test_v2_still_knows_an_image_that_was_copied_or_converted(step):
    first, second = v2.RandomCrop(4)([step(img) for img in v2.ToImage()([PICTURE, PICTURE])])
    assert first.shape == (3, 4, 4) and clorch.equal(first, second) and type(first + 1) is clorch.Tensor


def test_v2_takes_only_the_first_plain_tensor_for_an_image():
    first, second = v2.CenterCrop(4)(v2.ToPureTensor()(v2.ToImage()([PICTURE, PICTURE])))
    assert (first.shape, second.shape) == ((3, 4, 4), (3, 21, 30))


def test_v2_can_be_extended():
    class Shift(v2.Transform):
        def make_params(self, flat_inputs):
            return {"by": len(flat_inputs)}

        def transform(self, inpt, params):
            return inpt + params["by"]

    shifted, label = v2.Compose([Shift(), v2.Lambda(lambda number: -number, int)])(clorch.zeros(1, 1, 1), 4)
    assert (shifted.item(), label) == (1, -4)


def test_v2_normalize_spreads_a_gray_image_over_the_channels():
    assert v2.Normalize([0, 1, 2], [1, 1, 1])(clorch.ones(1, 1, 1)).flatten().tolist() == [1, 0, -1]


@pytest.mark.parametrize("module", VERSIONS.values())
def test_pipelines_pickle_and_print_their_settings(module):
    pipeline = pickle.loads(pickle.dumps(module.Compose([module.Resize(4), module.PILToTensor()])))
    assert pipeline(image(clorch, "L")).shape == (1, 4, 5)
    assert "Resize(size=4" in repr(pipeline)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.to_tensor([1]), TypeError, "PIL image or an ndarray"),
        (lambda: F.to_pil_image(clorch.zeros(5, 2, 2)), ValueError, "at most 4 channels"),
        (lambda: F.to_pil_image(clorch.zeros(3, 2, 2), "L"), ValueError, "fit the modes RGB"),
        (lambda: F.normalize(image(clorch, "uint8"), [0], [1]), TypeError, "float tensor"),
        (lambda: F.normalize(image(clorch, "float"), [0], [0]), ValueError, "zero"),
        (lambda: F.normalize(clorch.zeros(1, 2, 2), [0] * 3, [1] * 3), RuntimeError, "too few channels"),
        (lambda: F.convert_image_dtype(clorch.zeros(1, 2, 2), clorch.int32), RuntimeError, "not safe"),
        (lambda: F.resize(PICTURE, 4), TypeError, "but got ndarray"),
        (lambda: F.resize(image(clorch, "L"), 4, max_size=4), ValueError, "must exceed"),
        (lambda: F.resize(image(clorch, "float"), 4, "box"), NotImplementedError, "box mode"),
        (lambda: F.rotate(image(clorch, "float"), 4, "bicubic"), ValueError, "nearest or bilinear"),
        (lambda: F.adjust_hue(image(clorch, "float"), 0.6), ValueError, "hue_factor"),
        (lambda: transforms.RandomCrop(22)(image(clorch, "L")), ValueError, "does not fit"),
        (lambda: transforms.Pad((1, 2, 3)), ValueError, "1, 2 or 4"),
        (lambda: transforms.GaussianBlur(4), ValueError, "odd"),
        (lambda: transforms.ColorJitter(hue=0.6), ValueError, "hue must be"),
        (lambda: transforms.RandomRotation(-1), ValueError, "negative"),
        (lambda: v2.RandomHorizontalFlip(2), ValueError, "probability"),
        (lambda: v2.RandomCrop(2)(image(clorch, "L"), PIL.Image.new("L", (4, 4))), ValueError, "one size"),
        (lambda: v2.ToDtype({})(image(clorch, "float")), ValueError, "no entry for Tensor"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()

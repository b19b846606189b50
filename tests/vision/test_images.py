import json

import numpy as np
import PIL.Image
import pytest

import clorch
from clorch import vision
from clorch.vision import io, utils
from tests.vision import drawings
from tests.vision.recorded import FILES, PICTURE, RECORDING, decodings, image


def test_grid_has_borders_and_blank_cells():
    grid = utils.make_grid(list(clorch.arange(3.0).reshape(3, 1, 1, 1)), nrow=2, padding=1, pad_value=9)
    border = [9] * 5
    assert grid.tolist() == [[border, [9, 0, 9, 1, 9], border, [9, 2, 9, 9, 9], border]] * 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [0, 0.25, 0.5, 1]), ({"scale_each": True}, [0, 1, 0, 1]), ({"value_range": (1, 3)}, [0, 0, 0.5, 1])],
)
def test_grid_normalizes_a_copy(options, expected):
    images = clorch.tensor([[[[0.0, 1]]], [[[2, 4]]]], requires_grad=True)
    grid = utils.make_grid(images, padding=0, normalize=True, **options)
    assert grid[0, 0].tolist() == expected and not grid.requires_grad and images.max() == 4


def test_a_saved_image_reads_back(tmp_path):
    path = tmp_path / "picture.png"
    utils.save_image(image(clorch, "float"), path)
    assert clorch.equal(io.read_image(path), image(clorch, "uint8"))
    assert io.decode_image(io.read_file(path), "rgba")[3].unique().tolist() == [255]
    assert io.read_image(str(path), io.ImageReadMode.GRAY).shape == (1, 21, 30)


def test_sixteen_bits_are_kept(tmp_path):
    PIL.Image.fromarray(np.array([[1, 40_000]], np.uint16)).save(tmp_path / "deep.png")
    assert io.read_image(tmp_path / "deep.png", "RGB").tolist() == [[[1, 40_000]]] * 3


@pytest.mark.parametrize("name", FILES)
def test_pixels_are_torchvisions(name):
    assert decodings(clorch, io, name) == json.loads(RECORDING.read_text())[f"decoded {name}"]


def test_a_jpeg_gives_the_channels_that_it_stores(tmp_path):
    path = tmp_path / "picture.jpg"
    PIL.Image.fromarray(PICTURE).save(path)
    with PIL.Image.open(path) as stored:
        stored.draft("YCbCr", None)
        assert np.array_equal(io.read_image(path, "GRAY")[0], np.asarray(stored)[..., 0])
    PIL.Image.new("CMYK", (8, 8), (255, 0, 255, 0)).save(path, quality=100)
    assert io.read_image(path)[:, 0, 0].tolist() == [0, 255, 0, 255]


def test_the_frames_of_a_gif_count_together_towards_the_limit(monkeypatch):
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 700)
    with pytest.raises(RuntimeError, match="1,890 pixels"):
        decodings(clorch, io, "animated GIF")


def test_exif_orientation_is_applied_on_request(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(PICTURE).save(tmp_path / "turned.jpg", exif=exif)
    shapes = [io.read_image(tmp_path / "turned.jpg", apply_exif_orientation=upright).shape for upright in (False, True)]
    assert shapes == [(3, 21, 30), (3, 30, 21)]


def test_what_is_not_an_image_is_refused(tmp_path):
    (tmp_path / "text.png").write_text("hello")
    for name, message in {"text.png": "cannot identify", "absent.png": "No such file"}.items():
        with pytest.raises(RuntimeError, match=message):
            io.read_image(tmp_path / name)
    with pytest.raises(TypeError, match="list of tensors"):
        utils.make_grid([3])


def test_a_damaged_image_raises_runtime_error_wherever_the_damage_is(tmp_path):
    path = tmp_path / "noise.png"
    PIL.Image.fromarray(np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)).save(path)
    content = path.read_bytes()
    header_length, last_chunk_type = 8, content.rindex(b"IDAT")
    for place in (header_length, last_chunk_type):
        path.write_bytes(content[:place] + bytes(4) + content[place + 4 :])
        with pytest.raises(RuntimeError, match="Cannot decode"):
            io.read_image(path)


@pytest.mark.parametrize("case", drawings.CASES)
def test_drawings_are_torchvisions(case):
    assert drawings.checksum(drawings.drawn(clorch, vision, case)) == drawings.CASES[case]


def test_a_label_is_written_in_its_box_on_its_background():
    blank, box = clorch.zeros(3, 40, 60, dtype=clorch.uint8), clorch.tensor([[5, 5, 55, 35]])
    options = {"label_colors": "white", "label_background_colors": "blue", "fill_labels": True}
    drawn = utils.draw_bounding_boxes(blank, box, ["HH"], "red", **options)
    changed = (drawn != utils.draw_bounding_boxes(blank, box, None, "red")).any(0)
    assert drawn[2][changed].unique().tolist() == [255] and drawn[1].max() > 128 and not changed[22:].any()
    with pytest.raises(ValueError, match="left, top, right, bottom"):
        utils.draw_bounding_boxes(blank, box.flip(1))


def test_each_format_is_written_and_read_by_its_own_functions(tmp_path):
    given = image(clorch, "uint8")
    io.write_png(given, tmp_path / "a.png", 1)
    io.write_jpeg(given, tmp_path / "a.jpg", 60)
    PIL.Image.fromarray(PICTURE).save(tmp_path / "b.jpg", quality=60)
    assert clorch.equal(io.decode_png(io.read_file(tmp_path / "a.png")), given)
    assert clorch.equal(*io.decode_jpeg([io.read_file(tmp_path / name) for name in ("a.jpg", "b.jpg")]))
    with pytest.raises(RuntimeError, match="as JPEG"):
        io.decode_jpeg(io.encode_png(given))
    with pytest.raises(RuntimeError, match="Expected uint8"):
        io.encode_png(given / 255)

import gzip
import json
import os
import pickle

import numpy as np
import PIL.Image
import pytest

from clorch import vision
from clorch.vision import datasets
from clorch.vision.datasets import _download, _reading, _unpacking, utils
from tests.vision.archives import CASES, RECORDING, figures, levels, opened, published, tar, zipped
from tests.vision.published import md5

RECORDED = json.loads(RECORDING.read_text())
VOC, PETS = "VOCDetection(root, '2012', 'val', True)", "OxfordIIITPet(root, 'test', download=True)"


@pytest.fixture
def site(mirror):
    for folder, files in published().items():
        (mirror.folder / folder).mkdir()
        for name, content in files.items():
            (mirror.folder / folder / name).write_bytes(content)
    return mirror


@pytest.fixture
def get(site, tmp_path, monkeypatch):
    """Opens a data set, for which any checksum will do."""
    fetch = _download.Downloading._fetch
    monkeypatch.setattr(_download.Downloading, "_fetch", lambda self, urls, _, path: fetch(self, [], None, path))
    monkeypatch.setattr(utils, "check_md5", lambda path, md5: True)
    return lambda case: opened(vision, case, tmp_path / "data")


@pytest.mark.parametrize("case", CASES)
def test_samples_are_torchvisions_and_are_fetched_once(case, get, site):
    assert figures(get(case)) == RECORDED[case]
    site.requests.clear()
    again = get(case)
    assert figures(again if "lambda" in case else pickle.loads(pickle.dumps(again))) == RECORDED[case]
    assert not site.requests


def test_caltech_unpacks_its_outlines_too(get):
    assert np.array_equal(get("Caltech101(root, 'annotation', download=True)")[2][1], levels(0, 2, 3))


def test_cityscapes_instances_of_sixteen_bits_get_their_classes(get):
    data = get("wrap(Cityscapes(root, 'val'))")
    PIL.Image.fromarray(np.array([[7, 26_001, 26_000]], np.uint16)).save(data.targets[0][0])
    target = data[0][1]
    assert isinstance(data, datasets.Cityscapes) and target["labels"].tolist() == [7, 26, 26]
    assert target["masks"].int().flatten(1).tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 0]]


def test_what_is_absent_or_has_another_checksum_is_named(site, tmp_path):
    with pytest.raises(RuntimeError, match=r"needs .*food-101/images.*download=True"):
        datasets.Food101(tmp_path)
    with pytest.raises(RuntimeError, match="MD5 hash"):
        datasets.SVHN(tmp_path, "extra", download=True)
    (site.folder / "SVHN/extra_32x32.mat").rename(tmp_path / "extra_32x32.mat")
    with pytest.raises(RuntimeError, match=r"corrupted.*extra_32x32\.mat"):
        datasets.SVHN(tmp_path, "extra")
    with pytest.raises(RuntimeError, match=r"has no ILSVRC2012_devkit_t12\.tar\.gz"):
        opened(vision, "ImageNet(root)", tmp_path)


def test_a_list_saved_on_windows_gives_the_same_samples(get, tmp_path):
    get(VOC)
    (tmp_path / "data/VOCdevkit/VOC2012/ImageSets/Main/val.txt").write_bytes(b"\xef\xbb\xbfb \r\n\r\na\r\n\r\n")
    assert figures(get(VOC)) == RECORDED[VOC]


@pytest.mark.parametrize(
    ("case", "file", "content", "message"),
    [
        (PETS, "oxford-iiit-pet/annotations/test.txt", "a_1 1 1 1\nb_1,1,1,1", r"line 2 of .*test\.txt: .* 4 fields"),
        (VOC, "VOCdevkit/VOC2012/ImageSets/Main/val.txt", "\n", r"val\.txt: it lists nothing"),
        (VOC, "VOCdevkit/VOC2012/Annotations/b.xml", "<annotation>", r"b\.xml: no element found"),
        (VOC, "VOCdevkit/VOC2012/Annotations/b.xml", "<!DOCTYPE a []><a/>", "DOCTYPE"),
        ("CelebA(root, download=True)", "celeba/identity_CelebA.txt", "a.jpg 1", "1 rows, for 3 images"),
        ("GTSRB(root, 'test', download=True)", "gtsrb/GT-final_test.csv", "Filename,ClassId", "with ; between"),
        ("STL10(root, download=True)", "stl10_binary/train_X.bin", "cut", r"Cannot read .*train_X\.bin"),
        ("SVHN(root, 'extra', download=True)", "extra_32x32.mat", "<html>", r"Cannot read .*extra_32x32\.mat"),
    ],
)
def test_a_malformed_file_is_named(case, file, content, message, get, tmp_path):
    get(case)
    (tmp_path / "data" / file).write_text(content)
    with pytest.raises(RuntimeError, match=message):
        get(case)[0]


@pytest.mark.parametrize(
    ("limit", "case"),
    [("LIST", VOC), ("XML", VOC), ("DATA", "CocoDetection(root, root + '/coco.json')")],
)
def test_each_reader_has_a_limit(limit, case, get, monkeypatch):
    monkeypatch.setattr(_reading, f"LARGEST_{limit}_BYTES", 3)
    with pytest.raises(RuntimeError, match="limit of 3 bytes"):
        get(case)[0]


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        ("SVHN(root, 'val')", ValueError, "split should be one of 'train', 'test', 'extra'"),
        ("DTD(root, partition=11)", ValueError, "1 to 10"),
        ("wrap(CelebA(root, download=True))", RuntimeError, "attr"),
        ("wrap(FakeData(), ['boxes'])", ValueError, "target_keys is for"),
        (f"wrap({VOC}, ['masks'])", ValueError, "but not .'masks'"),
        ("wrap(VisionDataset(root))", TypeError, "unknown"),
    ],
)
def test_bad_arguments_are_refused(case, error, message, get):
    with pytest.raises(error, match=message):
        get(case)


ARCHIVES = {
    "a.tar.gz": tar({"a": bytes(9000)}, "gz"),
    "a.zip": zipped({"a": bytes(9000)}),
    "a.gz": gzip.compress(bytes(9000)),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_is_fetched_checked_and_unpacked(name, mirror, tmp_path):
    (mirror.folder / name).write_bytes(ARCHIVES[name])
    utils.download_and_extract_archive(f"{mirror.url}/{name}", tmp_path / "new", None, None, md5(ARCHIVES[name]), True)
    assert utils.list_files(tmp_path / "new", "") == ["a"] and (tmp_path / "new/a").read_bytes() == bytes(9000)


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_that_is_cut_or_too_large_leaves_nothing(name, tmp_path, monkeypatch):
    (tmp_path / name).write_bytes(ARCHIVES[name][:30])
    with pytest.raises(RuntimeError, match="Cannot unpack"):
        utils.extract_archive(tmp_path / name)
    (tmp_path / name).write_bytes(ARCHIVES[name])
    monkeypatch.setattr(_unpacking, "ALWAYS_ALLOWED_BYTES", 8000)
    monkeypatch.setattr(_unpacking, "LARGEST_GROWTH", 0)
    with pytest.raises(RuntimeError, match="limit of 8,000 bytes"):
        utils.extract_archive(tmp_path / name)
    assert os.listdir(tmp_path) == [name]


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    (tmp_path / "a.tar").write_bytes(tar({"good": "x", "../../../stray": "x"}))
    with pytest.raises(RuntimeError, match="outside the destination"):
        utils.extract_archive(tmp_path / "a.tar", tmp_path / "out")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.tar", "out"]


def test_redirects_are_limited(mirror, tmp_path):
    with pytest.raises(
        RecursionError, match="limit of 0"
    ):  # The server sends a folder's name on to the name with a slash.
        utils.download_url(f"{mirror.url}/MNIST", tmp_path, max_redirect_hops=0)
    utils.download_url(f"{mirror.url}/MNIST", tmp_path, max_redirect_hops=1)
    assert "t10k" in (tmp_path / "MNIST").read_text()

import collections
import gzip
import pickle
import socket

import numpy as np
import PIL.Image
import pytest

import clorch
from clorch.utils.data import DataLoader
from clorch.vision import datasets, transforms
from clorch.vision.datasets import _download
from tests.vision.published import GRAYS, LABELS, LEVELS, md5, python2_batch

COLORS = LEVELS.reshape(12, 3, 32, 32).transpose(0, 2, 3, 1)


class Unchecked(datasets.CIFAR10):
    def _check_integrity(self):
        return True


@pytest.mark.parametrize(
    ("name", "images", "file"),
    [
        ("MNIST", GRAYS, "MNIST/raw/t10k-images-idx3-ubyte"),
        ("FashionMNIST", GRAYS, "FashionMNIST/raw/train-labels-idx1-ubyte.gz"),
        ("CIFAR10", COLORS, "cifar-10-batches-py/data_batch_5"),
        ("CIFAR100", COLORS, "cifar-100-python/meta"),
    ],
)
def test_downloads_once_into_torchvisions_folders(name, images, file, mirror, tmp_path, capsys):
    cls, root = getattr(datasets, name), tmp_path / "data"
    train = cls(root, download=True)
    assert "%|" in capsys.readouterr().err
    mirror.requests.clear()
    samples = [*train, *cls(root, train=False, download=True)]
    assert np.array_equal([np.asarray(image) for image, _ in samples], images)
    assert [label for _, label in samples] == LABELS
    assert (root / file).is_file() and not mirror.requests
    assert train.class_to_idx[train.classes[3]] == 3 and "Split: Train" in repr(train)


def test_the_test_batches_are_what_numpy_would_unpickle():
    assert np.array_equal(pickle.loads(python2_batch(slice(3)), encoding="latin1")["data"], LEVELS[:3])


def test_a_loader_batches_a_subset_with_its_transforms(mirror, tmp_path):
    data = datasets.MNIST(str(tmp_path), True, transforms.ToTensor(), lambda label: -label, True)
    data.data, data.targets = data.data[data.targets > 7], data.targets[data.targets > 7]
    [(images, labels)] = DataLoader(data, batch_size=4)
    assert np.array_equal(images, GRAYS[8:10, None] / np.float32(255)) and labels.tolist() == [-8, -9]


def test_the_next_address_is_tried_when_one_fails(mirror, tmp_path, monkeypatch):
    monkeypatch.delenv("CLORCH_DATA_MIRROR")
    monkeypatch.setattr(datasets.MNIST, "mirrors", [f"{mirror.url}/gone/", f"{mirror.url}/MNIST/"])
    assert len(datasets.MNIST(tmp_path, download=True)) == 10


def test_being_offline_is_explained_and_a_file_put_in_place_is_used(mirror, tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        offline = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(
            RuntimeError, match=f"(?s)offline, put the file in .*CLORCH_DATA_MIRROR.*{offline}/CIFAR10/"
        ):
            datasets.CIFAR10(tmp_path, download=True, mirror=offline)
        (mirror.folder / "CIFAR10" / datasets.CIFAR10.filename).rename(tmp_path / datasets.CIFAR10.filename)
        assert len(datasets.CIFAR10(tmp_path, download=True, mirror=offline)) == 10


def test_a_damaged_download_is_not_kept(mirror, tmp_path):
    (mirror.folder / "CIFAR10" / datasets.CIFAR10.filename).write_bytes(b"<html>Sign in</html>")
    with pytest.raises(RuntimeError, match="MD5 hash"):
        datasets.CIFAR10(tmp_path / "data", download=True)
    assert not list((tmp_path / "data").iterdir())


def test_only_the_expected_files_are_unpacked(mirror, tmp_path):
    datasets.CIFAR100(tmp_path / "data", download=True)
    assert {path.name for path in (tmp_path / "data/cifar-100-python").iterdir()} == {"train", "test", "meta"}
    assert not (tmp_path / "stray").exists()


def test_sizes_are_limited_before_and_after_unpacking(mirror, tmp_path, monkeypatch):
    monkeypatch.setattr(_download, "LARGEST_FILE_BYTES", 2000)
    with pytest.raises(RuntimeError, match="limit of 2,000 bytes"):
        datasets.CIFAR10(tmp_path, download=True)
    name, packed = datasets.MNIST.resources[0][0], gzip.compress(bytes(5000))
    (mirror.folder / "MNIST" / name).write_bytes(packed)
    monkeypatch.setattr(datasets.MNIST, "resources", [(name, md5(packed))])
    with pytest.raises(RuntimeError, match="limit of 2,000 bytes"):
        datasets.MNIST(tmp_path, download=True)
    assert [path.name for path in (tmp_path / "MNIST/raw").iterdir()] == [name]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps(collections.Counter()), "asks for collections.Counter"),
        (python2_batch(slice(2))[:99], "data_batch_1"),
        (pickle.dumps({"data": LEVELS.astype(np.float32), "labels": LABELS}, 2), "not rows of 3072 bytes"),
        (pickle.dumps({"data": LEVELS, "labels": [1]}, 4), "one label for each"),
    ],
    ids=["class", "cut", "floats", "labels"],
)
def test_a_bad_batch_is_refused_and_then_replaced(content, message, mirror, tmp_path):
    datasets.CIFAR10(tmp_path, download=True)
    (tmp_path / "cifar-10-batches-py/data_batch_1").write_bytes(content)
    with pytest.raises(RuntimeError, match=message):
        Unchecked(tmp_path)
    assert len(datasets.CIFAR10(tmp_path, download=True)) == 10


@pytest.mark.parametrize("name", ["data_batch_1", "test_batch", "batches.meta"])
def test_a_readable_file_with_another_checksum_is_refused(name, mirror, tmp_path):
    datasets.CIFAR10(tmp_path, download=True)
    with (tmp_path / "cifar-10-batches-py" / name).open("ab") as file:
        file.write(b"more")
    with pytest.raises(RuntimeError, match=f"corrupted.* has no {name} with the publisher's checksum"):
        datasets.CIFAR10(tmp_path)
    assert len(datasets.CIFAR10(tmp_path, download=True)) == 10


def test_a_subclass_may_read_batches_of_its_own(mirror, tmp_path):
    class Own(datasets.CIFAR10):
        train_list = (("data_batch_1", None),)

    datasets.CIFAR10(tmp_path, download=True)
    (tmp_path / "cifar-10-batches-py/data_batch_1").write_bytes(python2_batch(slice(3)))
    assert (len(Own(tmp_path, download=True)), len(Unchecked(tmp_path, download=True))) == (3, 11)


def test_absent_or_cut_mnist_files_are_named(mirror, tmp_path):
    with pytest.raises(RuntimeError, match=r"not found.*train-images-idx3-ubyte.*download=True"):
        datasets.MNIST(tmp_path)
    datasets.MNIST(tmp_path, download=True)
    path = tmp_path / "MNIST/raw/train-images-idx3-ubyte"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(RuntimeError, match="not a whole IDX file"):
        datasets.MNIST(tmp_path)


def test_image_folder_sorts_classes_and_files(tmp_path):
    names = ["ant/b.PNG", "ant/deep/a.png", "bee/a.bmp"]
    for level, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        PIL.Image.new("L", (2, 2), level).save(tmp_path / name)
    (tmp_path / "bee/notes.txt").write_text("x")
    data = datasets.ImageFolder(tmp_path)
    assert [(image.getpixel((0, 0)), label) for image, label in data] == [
        ((0, 0, 0), 0),
        ((1, 1, 1), 0),
        ((2, 2, 2), 1),
    ]
    assert data.class_to_idx == {"ant": 0, "bee": 1} and data.imgs[2] == (str(tmp_path / names[2]), 1)
    with pytest.raises(FileNotFoundError, match="classes ant have no file"):
        datasets.DatasetFolder(tmp_path, str, (".txt",))
    assert datasets.DatasetFolder(tmp_path, str, (".txt",), allow_empty=True).targets == [1]
    with pytest.raises(FileNotFoundError, match="no folders"):
        datasets.ImageFolder(tmp_path / "bee")


def test_fake_data_is_torchvisions_and_leaves_the_generator_alone():
    before = clorch.get_rng_state()
    image, label = datasets.FakeData(4, (3, 2, 2), 5, random_offset=1)[1]
    assert (list(image.tobytes()), label) == ([100, 10, 157, 199, 95, 247, 175, 146, 80, 205, 137, 190], 1)
    assert clorch.equal(before, clorch.get_rng_state())

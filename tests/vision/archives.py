"""Small files laid out as each publisher's are, and what torchvision 0.28 read from them.

To record that again, run `python -m tests.vision.archives` where `import torchvision` works. It fetches nothing.
"""

import bz2
import functools
import gzip
import io
import json
import lzma
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import scipy.io

RECORDING = Path(__file__).with_name("archives_0_28.json")


def levels(seed, *shape, below=256):
    return np.random.RandomState(seed).randint(0, below, shape).astype(np.uint8)


def picture(seed, format="PNG", gray=False):
    """Pillow goes by a file's contents, so a lossless PNG can stand in for a JPEG."""
    PIL.Image.fromarray(levels(seed, 6, 8, below=3) if gray else levels(seed, 6, 8, 3)).save(
        file := io.BytesIO(), format
    )
    return file.getvalue()


def pictures(pattern, names, **options):
    return {pattern.format(name): picture(seed, **options) for seed, name in enumerate(names)}


def _as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def tar(members, compression=""):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(_as_bytes(content))
            archive.addfile(entry, io.BytesIO(_as_bytes(content)))
    return packed.getvalue()


def zipped(members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def mat(**arrays):
    scipy.io.savemat(file := io.BytesIO(), arrays)
    return file.getvalue()


def idx(array):
    code = 8 if array.dtype == np.uint8 else 12
    return bytes([0, 0, code, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


def _digits():
    images, labels, rows = idx(levels(0, 3, 28, 28)), idx(levels(1, 3, below=10)), idx(levels(2, 3, 8).astype(">i4"))
    pair = {"images-idx3-ubyte.gz": gzip.compress(images), "labels-idx1-ubyte.gz": gzip.compress(labels)}
    usps = "".join(
        f"{n} " + " ".join(f"{i + 1}:{x / 127.5 - 1:.6f}" for i, x in enumerate(levels(n, 256))) + " \n"
        for n in (1, 10)
    )
    return {
        "KMNIST": {f"{part}-{name}": data for part in ("train", "t10k") for name, data in pair.items()},
        "EMNIST": {"gzip.zip": zipped({f"gzip/emnist-balanced-test-{name}": data for name, data in pair.items()})},
        "QMNIST": {
            "qmnist-test-images-idx3-ubyte.gz": gzip.compress(images),
            "qmnist-test-labels-idx2-int.gz": gzip.compress(rows),
            "xnist-images-idx3-ubyte.xz": lzma.compress(images, preset=0),
            "xnist-labels-idx2-int.xz": lzma.compress(rows, preset=0),
        },
        "USPS": {"usps.t.bz2": bz2.compress(usps.encode())},
        "SVHN": {"extra_32x32.mat": mat(X=levels(0, 32, 32, 3, 2), y=np.array([[10], [3]], np.uint8))},
    }


def _classified():
    stl = {
        f"{part}_X.bin": levels(at, 3, 3, 96, 96).tobytes() for at, part in enumerate(("train", "test", "unlabeled"))
    }
    stl |= {"train_y.bin": b"\1\5\2", "test_y.bin": b"\3\3\1", "class_names.txt": "bird\ncar\n"}
    stl |= {"fold_indices.txt": "0 1 \n2 0 \n"}
    dishes, textures = ["waffles/1", "apple_pie/2", "apple_pie/1"], ["woven/a.jpg", "banded/b.jpg"]
    meta = json.dumps({"waffles": dishes[:1], "apple_pie": dishes[1:]})
    kinds = ["ant/image_0001", "Faces/image_0001", "Faces/image_0002", "BACKGROUND_Google/image_0001"]
    outlines = ["ant/annotation_0001", "Faces_2/annotation_0001", "Faces_2/annotation_0002"]
    caltech = {
        "101_ObjectCategories.tar.gz": tar(pictures("101_ObjectCategories/{}.jpg", kinds), "gz"),
        "Annotations.tar": tar(
            {f"Annotations/{x}.mat": mat(obj_contour=levels(n, 2, 3)) for n, x in enumerate(outlines)}
        ),
    }
    return {
        "STL10": {"stl10_binary.tar.gz": tar({f"stl10_binary/{name}": data for name, data in stl.items()}, "gz")},
        "Flowers102": {
            "102flowers.tgz": tar(pictures("jpg/image_{:05d}.jpg", (1, 2, 3)), "gz"),
            "imagelabels.mat": mat(labels=np.array([77, 1, 102], np.uint8)),
            "setid.mat": mat(valid=np.array([3, 1], np.uint16)),
        },
        "Food101": {
            "food-101.tar.gz": tar(pictures("food-101/images/{}.jpg", dishes) | {"food-101/meta/test.json": meta}, "gz")
        },
        "DTD": {
            "dtd-r1.0.1.tar.gz": tar(
                pictures("dtd/images/{}", textures) | {"dtd/labels/val2.txt": "\n".join(textures)}, "gz"
            )
        },
        "Imagenette": {
            "imagenette2-160.tgz": tar(pictures("imagenette2-160/val/{}/a.JPEG", ["n03888257", "n01440764"]), "gz")
        },
        "EuroSAT": {"EuroSAT.zip": zipped(pictures("2750/{}.jpg", ["River/1", "Forest/1"]))},
        "GTSRB": {
            "GTSRB-Training_fixed.zip": zipped(pictures("GTSRB/Training/{}.ppm", ["00001/a", "00000/a"])),
            "GTSRB_Final_Test_Images.zip": zipped(pictures("GTSRB/Final_Test/Images/{}.ppm", "ab")),
            "GTSRB_Final_Test_GT.zip": zipped(
                {"GT-final_test.csv": "Filename;Width;ClassId\r\nb.ppm;8;16\r\na.ppm;8;1\r\n"}
            ),
        },
        "Caltech101": {"caltech-101.zip": zipped({f"caltech-101/{name}": data for name, data in caltech.items()})},
        "Caltech256": {
            "256_ObjectCategories.tar": tar(
                pictures("256_ObjectCategories/{}.jpg", ["001.a/001_0001", "002.b/002_0001"])
            )
        },
    }


def _voc():
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>5</xmax><ymax>4</ymax></bndbox>"
    members = pictures("JPEGImages/{}.jpg", "ab") | pictures("SegmentationClass/{}.png", "ab", gray=True)
    members |= {f"ImageSets/{task}/val.txt": "b\na\n" for task in ("Main", "Segmentation")}
    for name, classes in {"a": ["dog"], "b": ["cat", "tvmonitor"]}.items():
        objects = "".join(f"<object><name> {each} </name><pose/>{box}</object>" for each in classes)
        members[f"Annotations/{name}.xml"] = f"<annotation>\n<size><width>8</width></size>\n{objects}</annotation>"
    return tar({f"VOCdevkit/VOC2012/{name}": data for name, data in members.items()})


def _annotated():
    pets = ["english_cocker_spaniel_7", "Abyssinian_10"]
    listing = {"annotations/test.txt": f"{pets[0]} 2 2 1\n{pets[1]} 1 1 1\n"}
    return {
        "VOC": {"VOCtrainval_11-May-2012.tar": _voc()},
        "OxfordIIITPet": {
            "images.tar.gz": tar(pictures("images/{}.jpg", pets), "gz"),
            "annotations.tar.gz": tar(pictures("annotations/trimaps/{}.png", pets, gray=True) | listing, "gz"),
        },
        "CelebA": {
            "img_align_celeba.zip": zipped(pictures("img_align_celeba/{}.jpg", "abc")),
            "list_eval_partition.txt": b"a.jpg 1\nb.jpg 0\nc.jpg 1\n",
            "identity_CelebA.txt": b"a.jpg 7\nb.jpg 8\nc.jpg 9\n",
            "list_attr_celeba.txt": b"3\r\nBald Young \r\na.jpg -1  1\r\nb.jpg  1  1\r\nc.jpg  1 -1\r\n",
            "list_bbox_celeba.txt": b"3\nimage_id x y w h\na.jpg 1 2 3 4\nb.jpg 0 0 1 1\nc.jpg   2 1 4 4\n",
            "list_landmarks_align_celeba.txt": b"3\nx y\na.jpg 1  2\nb.jpg 3  4\nc.jpg 5  6\n",
        },
    }


@functools.cache
def published():
    """The files of each folder of a mirror."""
    return _digits() | _classified() | _annotated()


def _coco():
    shapes = [[[1, 1, 6, 1, 6, 5]], {"size": [6, 8], "counts": [7, 3, 38]}]
    objects = [
        {"id": at, "image_id": 9, "category_id": at + 4, "bbox": [1, 1.5, 5, 4], "segmentation": shape}
        | {"area": 3.5, "iscrowd": at, "caption": f"caption {at}"}
        for at, shape in enumerate(shapes)
    ]
    images = [{"id": 9, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}]
    return json.dumps({"images": images, "annotations": objects, "categories": [{"id": 4}, {"id": 5}]}).encode()


@functools.cache
def put_in_place():
    """What a user has to fetch, for the data sets that cannot."""
    columns = [(name, object) for name in ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children")]
    synsets = np.array(
        [(1, "n02", "cat, true cat", "-", 0), (2, "n01", "dog", "-", 0), (3, "n00", "pet", "-", 2)], columns
    )
    devkit = {"meta.mat": mat(synsets=synsets), "ILSVRC2012_validation_ground_truth.txt": "2\n1\n2\n"}
    labels = {"instanceIds.png": picture(0, gray=True), "labelIds.png": picture(1, gray=True), "polygons.json": "[1]"}
    return pictures("{}.jpg", "ab") | {
        "coco.json": _coco(),
        "ILSVRC2012_devkit_t12.tar.gz": tar(
            {f"ILSVRC2012_devkit_t12/data/{x}": data for x, data in devkit.items()}, "gz"
        ),
        "ILSVRC2012_img_train.tar": tar({f"{name}.tar": tar(pictures("{}.JPEG", name)) for name in ("n01", "n02")}),
        "ILSVRC2012_img_val.tar": tar(pictures("{}.JPEG", "cab")),
        "leftImg8bit_trainvaltest.zip": zipped({"leftImg8bit/val/ulm/ulm_0_leftImg8bit.png": picture(0)}),
        "gtFine_trainvaltest.zip": zipped({f"gtFine/val/ulm/ulm_0_gtFine_{x}": data for x, data in labels.items()}),
    }


CASES = [
    "KMNIST(root, False, download=True)",
    "EMNIST(root, 'balanced', train=False, download=True)",
    "QMNIST(root, 'test10k', download=True)",
    "QMNIST(root, 'nist', False, download=True)",
    "USPS(root, False, download=True)",
    "SVHN(root, 'extra', download=True)",
    "STL10(root, 'train+unlabeled', 1, download=True)",
    "STL10(root, 'test', target_transform=str, download=True)",
    "Flowers102(root, 'val', download=True)",
    "Food101(root, 'test', download=True)",
    "DTD(root, 'val', 2, download=True)",
    "EuroSAT(root, download=True)",
    "Imagenette(root, 'val', '160px', download=True)",
    "GTSRB(root, download=True)",
    "GTSRB(root, 'test', download=True)",
    "Caltech101(root, download=True)",
    "Caltech256(root, download=True)",
    "VOCDetection(root, '2012', 'val', True)",
    "VOCSegmentation(root, '2012', 'val', True, transforms=lambda *pair: pair[::-1])",
    "OxfordIIITPet(root, 'test', ['category', 'binary-category', 'segmentation'], download=True)",
    "CelebA(root, 'valid', ['attr', 'identity', 'bbox', 'landmarks'], download=True)",
    "CelebA(root, 'all', [], download=True)",
    "ImageNet(root)",
    "ImageNet(root, 'val')",
    "CocoDetection(root, root + '/coco.json')",
    "CocoCaptions(root, root + '/coco.json')",
    "Cityscapes(root, 'val', target_type=['semantic', 'polygon'])",
    "wrap(CocoDetection(root, root + '/coco.json', transforms=v2.RandomHorizontalFlip(1)))",
    "wrap(CocoDetection(root, root + '/coco.json'), 'all')",
    "wrap(VOCDetection(root, '2012', 'val', True), ['boxes', 'labels', 'annotation'])",
    "wrap(VOCSegmentation(root, '2012', 'val', True, transforms=v2.CenterCrop(4)))",
    "wrap(OxfordIIITPet(root, 'test', ['segmentation', 'category'], download=True))",
    "wrap(CelebA(root, 'valid', ['identity', 'bbox'], download=True))",
    "wrap(Cityscapes(root, 'val', target_type=['instance', 'semantic']))",
    "wrap(EuroSAT(root, v2.PILToTensor(), download=True))",
]
_ATTRIBUTES = "annotation_categories attr_names bin_classes categories classes data ids labels wnids y"


def opened(vision, case, root):
    Path(root).mkdir(exist_ok=True)
    for name, content in put_in_place().items():
        Path(root, name).write_bytes(content)
    names = {"root": str(root), "v2": vision.transforms.v2, "wrap": vision.datasets.wrap_dataset_for_transforms_v2}
    return eval(case, vars(vision.datasets) | names)


def described(thing):
    if isinstance(thing, dict):
        return {key: described(thing[key]) for key in sorted(thing)}
    if isinstance(thing, list | tuple):
        return [type(thing).__name__, *map(described, thing)]
    if thing is None or isinstance(thing, int | float | str):
        return thing
    array, kind = (
        np.asarray(thing),
        getattr(thing, "mode", None) if isinstance(thing, PIL.Image.Image) else type(thing).__name__,
    )
    facts = [str(getattr(thing, name, "")) for name in ("canvas_size", "clamping_mode")]
    return [kind, str(array.dtype), list(array.shape), zlib.crc32(array.tobytes()), *facts]


def contents(dataset):
    samples = [dataset[index] for index in range(len(dataset))]
    return described([samples, {name: getattr(dataset, name, None) for name in _ATTRIBUTES.split()}])


def figures(dataset):
    return [len(dataset), zlib.crc32(json.dumps(contents(dataset)).encode())]


def cut_off_from_the_network(torchvision):
    """Its downloads become copies of the files here, and any checksum will do."""
    files = {name: content for folder in published().values() for name, content in folder.items()}
    utils = torchvision.datasets.utils
    utils.check_md5 = lambda *arguments, **options: True
    utils._get_redirect_url = lambda url, **options: url
    utils._urlretrieve = lambda url, path: Path(path).write_bytes(files[Path(path).name])
    torchvision.datasets.celeba.download_file_from_google_drive = lambda key, root, name, md5: utils.download_url(
        name, root
    )


if __name__ == "__main__":
    import tempfile

    import torchvision.transforms.v2

    cut_off_from_the_network(torchvision)
    recorded = {}
    for case in CASES:
        with tempfile.TemporaryDirectory() as root:
            recorded[case] = figures(opened(torchvision, case, root))
    RECORDING.write_text("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in recorded.items()) + "\n}\n")

"""Image data sets, in the folders and formats that torchvision keeps them in."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.datasets import utils
from clorch.vision.datasets.caltech import Caltech101, Caltech256
from clorch.vision.datasets.celeba import CelebA
from clorch.vision.datasets.cifar import CIFAR10, CIFAR100
from clorch.vision.datasets.cityscapes import Cityscapes
from clorch.vision.datasets.coco import CocoCaptions, CocoDetection
from clorch.vision.datasets.dtd import DTD
from clorch.vision.datasets.eurosat import EuroSAT
from clorch.vision.datasets.fakedata import FakeData
from clorch.vision.datasets.flowers102 import Flowers102
from clorch.vision.datasets.folder import DatasetFolder, ImageFolder
from clorch.vision.datasets.food101 import Food101
from clorch.vision.datasets.gtsrb import GTSRB
from clorch.vision.datasets.imagenet import ImageNet
from clorch.vision.datasets.imagenette import Imagenette
from clorch.vision.datasets.mnist import EMNIST, KMNIST, MNIST, QMNIST, FashionMNIST
from clorch.vision.datasets.oxford_iiit_pet import OxfordIIITPet
from clorch.vision.datasets.stl10 import STL10
from clorch.vision.datasets.svhn import SVHN
from clorch.vision.datasets.usps import USPS
from clorch.vision.datasets.vision import VisionDataset
from clorch.vision.datasets.voc import VOCDetection, VOCSegmentation

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "DTD",
    "EMNIST",
    "GTSRB",
    "KMNIST",
    "MNIST",
    "QMNIST",
    "STL10",
    "SVHN",
    "USPS",
    "Caltech101",
    "Caltech256",
    "CelebA",
    "Cityscapes",
    "CocoCaptions",
    "CocoDetection",
    "DatasetFolder",
    "EuroSAT",
    "FakeData",
    "FashionMNIST",
    "Flowers102",
    "Food101",
    "ImageFolder",
    "ImageNet",
    "Imagenette",
    "OxfordIIITPet",
    "VOCDetection",
    "VOCSegmentation",
    "VisionDataset",
]

__getattr__ = _missing_names(__name__, {"wrap_dataset_for_transforms_v2": "_wrapping"})

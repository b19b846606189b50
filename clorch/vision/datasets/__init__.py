"""Image data sets, in the folders and formats that torchvision keeps them in."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.datasets.cifar import CIFAR10, CIFAR100
from clorch.vision.datasets.fakedata import FakeData
from clorch.vision.datasets.folder import DatasetFolder, ImageFolder
from clorch.vision.datasets.mnist import MNIST, FashionMNIST
from clorch.vision.datasets.vision import VisionDataset

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "DatasetFolder", "FakeData", "FashionMNIST", "ImageFolder", "VisionDataset"]

__getattr__ = _missing_names(__name__)

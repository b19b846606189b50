# Written by `python -m stubs`. Do not edit.
"""Preprocessing and augmentation for PIL images and tensors. A seed gives torchvision's random choices."""

from clorch.vision.transforms import functional as functional
from clorch.vision.transforms import transforms as transforms
from clorch.vision.transforms._composing import Compose as Compose
from clorch.vision.transforms._composing import Lambda as Lambda
from clorch.vision.transforms._composing import RandomApply as RandomApply
from clorch.vision.transforms._composing import RandomChoice as RandomChoice
from clorch.vision.transforms._composing import RandomOrder as RandomOrder
from clorch.vision.transforms._geometry import InterpolationMode as InterpolationMode
from clorch.vision.transforms._moving import CenterCrop as CenterCrop
from clorch.vision.transforms._moving import Pad as Pad
from clorch.vision.transforms._moving import RandomAffine as RandomAffine
from clorch.vision.transforms._moving import RandomCrop as RandomCrop
from clorch.vision.transforms._moving import RandomHorizontalFlip as RandomHorizontalFlip
from clorch.vision.transforms._moving import RandomResizedCrop as RandomResizedCrop
from clorch.vision.transforms._moving import RandomRotation as RandomRotation
from clorch.vision.transforms._moving import RandomVerticalFlip as RandomVerticalFlip
from clorch.vision.transforms._moving import Resize as Resize
from clorch.vision.transforms._painting import ColorJitter as ColorJitter
from clorch.vision.transforms._painting import ConvertImageDtype as ConvertImageDtype
from clorch.vision.transforms._painting import GaussianBlur as GaussianBlur
from clorch.vision.transforms._painting import Grayscale as Grayscale
from clorch.vision.transforms._painting import Normalize as Normalize
from clorch.vision.transforms._painting import PILToTensor as PILToTensor
from clorch.vision.transforms._painting import RandomErasing as RandomErasing
from clorch.vision.transforms._painting import RandomGrayscale as RandomGrayscale
from clorch.vision.transforms._painting import ToPILImage as ToPILImage
from clorch.vision.transforms._painting import ToTensor as ToTensor

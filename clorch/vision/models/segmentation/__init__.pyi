# Written by `python -m stubs`. Do not edit.
"""Models that give each pixel a class."""

from clorch.vision.models.segmentation import deeplabv3 as deeplabv3
from clorch.vision.models.segmentation import fcn as fcn
from clorch.vision.models.segmentation.deeplabv3 import DeepLabV3 as DeepLabV3
from clorch.vision.models.segmentation.deeplabv3 import DeepLabV3_MobileNet_V3_Large_Weights as DeepLabV3_MobileNet_V3_Large_Weights
from clorch.vision.models.segmentation.deeplabv3 import DeepLabV3_ResNet101_Weights as DeepLabV3_ResNet101_Weights
from clorch.vision.models.segmentation.deeplabv3 import DeepLabV3_ResNet50_Weights as DeepLabV3_ResNet50_Weights
from clorch.vision.models.segmentation.deeplabv3 import deeplabv3_mobilenet_v3_large as deeplabv3_mobilenet_v3_large
from clorch.vision.models.segmentation.deeplabv3 import deeplabv3_resnet101 as deeplabv3_resnet101
from clorch.vision.models.segmentation.deeplabv3 import deeplabv3_resnet50 as deeplabv3_resnet50
from clorch.vision.models.segmentation.fcn import FCN as FCN
from clorch.vision.models.segmentation.fcn import FCN_ResNet101_Weights as FCN_ResNet101_Weights
from clorch.vision.models.segmentation.fcn import FCN_ResNet50_Weights as FCN_ResNet50_Weights
from clorch.vision.models.segmentation.fcn import fcn_resnet101 as fcn_resnet101
from clorch.vision.models.segmentation.fcn import fcn_resnet50 as fcn_resnet50

# Written by `python -m stubs`. Do not edit.
"""Models that find objects' boxes and masks."""

from clorch.vision.models.detection import anchor_utils as anchor_utils
from clorch.vision.models.detection import backbone_utils as backbone_utils
from clorch.vision.models.detection import faster_rcnn as faster_rcnn
from clorch.vision.models.detection import generalized_rcnn as generalized_rcnn
from clorch.vision.models.detection import image_list as image_list
from clorch.vision.models.detection import mask_rcnn as mask_rcnn
from clorch.vision.models.detection import roi_heads as roi_heads
from clorch.vision.models.detection import rpn as rpn
from clorch.vision.models.detection import transform as transform
from clorch.vision.models.detection.faster_rcnn import FasterRCNN as FasterRCNN
from clorch.vision.models.detection.faster_rcnn import FasterRCNN_MobileNet_V3_Large_320_FPN_Weights as FasterRCNN_MobileNet_V3_Large_320_FPN_Weights
from clorch.vision.models.detection.faster_rcnn import FasterRCNN_MobileNet_V3_Large_FPN_Weights as FasterRCNN_MobileNet_V3_Large_FPN_Weights
from clorch.vision.models.detection.faster_rcnn import FasterRCNN_ResNet50_FPN_V2_Weights as FasterRCNN_ResNet50_FPN_V2_Weights
from clorch.vision.models.detection.faster_rcnn import FasterRCNN_ResNet50_FPN_Weights as FasterRCNN_ResNet50_FPN_Weights
from clorch.vision.models.detection.faster_rcnn import fasterrcnn_mobilenet_v3_large_320_fpn as fasterrcnn_mobilenet_v3_large_320_fpn
from clorch.vision.models.detection.faster_rcnn import fasterrcnn_mobilenet_v3_large_fpn as fasterrcnn_mobilenet_v3_large_fpn
from clorch.vision.models.detection.faster_rcnn import fasterrcnn_resnet50_fpn as fasterrcnn_resnet50_fpn
from clorch.vision.models.detection.faster_rcnn import fasterrcnn_resnet50_fpn_v2 as fasterrcnn_resnet50_fpn_v2
from clorch.vision.models.detection.mask_rcnn import MaskRCNN as MaskRCNN
from clorch.vision.models.detection.mask_rcnn import MaskRCNN_ResNet50_FPN_V2_Weights as MaskRCNN_ResNet50_FPN_V2_Weights
from clorch.vision.models.detection.mask_rcnn import MaskRCNN_ResNet50_FPN_Weights as MaskRCNN_ResNet50_FPN_Weights
from clorch.vision.models.detection.mask_rcnn import maskrcnn_resnet50_fpn as maskrcnn_resnet50_fpn
from clorch.vision.models.detection.mask_rcnn import maskrcnn_resnet50_fpn_v2 as maskrcnn_resnet50_fpn_v2

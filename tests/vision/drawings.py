"""Drawings, with checksums of what torchvision 0.28 made. `python -m tests.vision.drawings` prints them again."""

import zlib

import numpy as np

CASES = {
    "utils.draw_bounding_boxes(image, boxes)": 3675601791,
    "utils.draw_bounding_boxes(image[:1], boxes, None, ['red', (1, 2, 3), '#00ff00'], True, 3)": 1718497464,
    "utils.draw_bounding_boxes(image / 255, turned, colors='blue', fill=True)": 3163490853,
    "utils.draw_segmentation_masks(image, masks)": 2972090465,
    "utils.draw_segmentation_masks(image, masks[0], 0.3, 'red')": 3374042008,
    "utils.draw_segmentation_masks(image / 255, masks, 0.5, ['red', (1, 2, 3), 'blue'])": 2353116407,
    "utils.draw_keypoints(image, points, [(0, 1), (1, 2)], 'red', 3, 2)": 547146635,
    "utils.draw_keypoints(image / 255, points, [(0, 1), (1, 2)], visibility=points[..., :1] > 6)": 2922124261,
    "utils.flow_to_image(image[:2] - 128.0)": 1599147345,
    "utils.flow_to_image(lib.stack([image[:2] - 128.0, image[1:] / 4]))": 3276788081,
    "io.decode_png(io.encode_png(image[:1], 9))": 4049449010,
}


def drawn(lib, vision, case):
    random = np.random.RandomState(0)
    given = {
        "image": lib.tensor(random.randint(0, 256, (3, 40, 50)).astype(np.uint8)),
        "boxes": lib.tensor([[2.7, 3, 30, 25], [20, 10, 60, 38.5]]),
        "turned": lib.tensor([[5, 9, 33, 2, 40, 25, 11, 33]]),
        "masks": lib.tensor(random.uniform(size=(3, 40, 50)) > 0.7),
        "points": lib.tensor([[[5.5, 5], [30, 8], [20, 33]], [[45, 3], [40, 20], [2, 38]]]),
    }
    return eval(case, given | {"lib": lib, "utils": vision.utils, "io": vision.io}).numpy()


def checksum(array):
    rounded = np.round(array * 510).astype(np.int64) if array.dtype.kind == "f" else array
    return zlib.crc32(rounded.tobytes() + f"{array.dtype}{array.shape}".encode())


if __name__ == "__main__":
    import torch
    import torchvision

    for case in CASES:
        print(f'    "{case}": {checksum(drawn(torch, torchvision, case))},')

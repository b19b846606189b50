"""The cases whose results were recorded from torchvision 0.28, which cannot be imported beside a CPU-only PyTorch.

To record them again, run `python -m tests.vision.recorded` where `import torchvision` works.
"""

import io
import json
import random
import struct
import zlib
from pathlib import Path

import numpy as np
import PIL.Image

RECORDING = Path(__file__).with_name("torchvision_0_28.json")
PICTURE = np.random.RandomState(0).randint(0, 256, (21, 30, 3)).astype(np.uint8)

ANY_IMAGE = [
    "Resize(8)",
    "Resize((40, 9))",
    "Resize(12, max_size=14)",
    "Resize(11, InterpolationMode.NEAREST)",
    "Resize(11, InterpolationMode.NEAREST_EXACT)",
    "Resize(31, InterpolationMode.BICUBIC)",
    "Resize(9, 2, antialias=False)",
    "Resize((8, 13), antialias=False)",
    "CenterCrop(8)",
    "CenterCrop((9, 33))",
    "Pad((1, 2), fill=1)",
    "Pad((1, 2, 3, 4), padding_mode='reflect')",
    "Pad((1, -2, 3, 4), padding_mode='symmetric')",
    "Pad(3, padding_mode='edge')",
    "RandomCrop(16, 4)",
    "RandomCrop((21, 8))",
    "RandomCrop((24, 38), 2, True, padding_mode='reflect')",
    "RandomResizedCrop(8)",
    "RandomResizedCrop(8, (0.99, 1), (3, 4))",
    "RandomHorizontalFlip()",
    "RandomVerticalFlip()",
    "RandomRotation(40, InterpolationMode.BILINEAR)",
    "RandomRotation(90, expand=True)",
    "RandomRotation((90, 90))",
    "RandomRotation((-90, -90), expand=True)",
    "RandomAffine((90, 90), scale=(0.5, 0.5))",
    "RandomRotation(40, center=(3, 5), fill=1)",
    "RandomAffine(20, (0.1, 0.2), (0.8, 1.2), (1, 9, 3, 14))",
    "RandomAffine(20, None, None, 10, InterpolationMode.BILINEAR, 1, (4, 5))",
    "ColorJitter(0.4, 0.4, 0.4, 0.1)",
    "ColorJitter(hue=0.4)",
    "Grayscale()",
    "RandomGrayscale(0.5)",
    "RandomApply([Pad(1)])",
    "RandomChoice([Pad(1), Pad(2)], [1, 3])",
    "RandomOrder([Pad(1), Pad(2, 1), RandomCrop(9)])",
]
FLOAT_TENSORS = [
    "Normalize((0.1, 0.2, 0.3), (0.5, 0.6, 0.7))",
    "GaussianBlur((5, 9), (1, 3))",
    "RandomErasing(1, value='random')",
    "RandomErasing(value=(1, 0, 1))",
    "RandomErasing(1, (0.99, 1))",
    "Compose([ConvertImageDtype(lib.int16), ConvertImageDtype(lib.uint8)])",
    "Compose([ToPILImage(), GaussianBlur(3), ToTensor()])",
]
CASES = dict.fromkeys(ANY_IMAGE, ("RGB", "L", "uint8", "float")) | dict.fromkeys(FLOAT_TENSORS, ("float",))
CASES |= {
    "Grayscale(3)": ("L", "uint8", "gray"),
    "Resize(13)": ("mask",),
    "RandomRotation(30, InterpolationMode.BILINEAR, fill=0.5)": ("double", "holes"),
    "RandomRotation(30, fill=float('nan'))": ("float", "holes"),
}


def image(lib, kind):
    if kind in ("RGB", "L"):
        return PIL.Image.fromarray(PICTURE).convert(kind)
    levels = lib.tensor(PICTURE.transpose(2, 0, 1).copy())
    if kind == "holes":
        return (levels / 255).index_fill(1, lib.tensor([0]), lib.nan)
    others = {"uint8": levels, "gray": levels[:1], "mask": levels > 240, "double": levels.double() * 1000}
    return others[kind] if kind in others else levels / 255


def figures(lib, transforms, case, source):
    """For two calls: the dtype, the shape, a randomly weighted sum, and the generator's next number."""
    transform = eval(case, vars(transforms) | {"lib": lib})
    lib.manual_seed(0)
    random.seed(0)
    results = [np.asarray(transform(source)) for _ in range(2)]
    sums = [
        float(np.nan_to_num(result, nan=9).ravel() @ np.random.RandomState(1).uniform(-1, 1, result.size))
        for result in results
    ]
    kinds = " ".join(f"{result.dtype}{list(result.shape)}" for result in results)
    return [kinds, *(round(total, 4) for total in sums), lib.randint(10**6, ()).item()]


def _png(color_type, channels, depth, **chunks):
    """Pillow cannot write most of these."""
    levels = np.random.RandomState(2).randint(0, 2**depth, (4, 5, channels)).astype(f">u{depth // 8}")
    header = struct.pack(">2I5B", 5, 4, depth, color_type, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in levels))
    parts = (name.encode() + data for name, data in {"IHDR": header, **chunks, "IDAT": rows, "IEND": b""}.items())
    framed = (struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in parts)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def _gif(frames):
    first, *rest = (PIL.Image.frombytes("P", (30, 21), (PICTURE[..., at] % 8).tobytes()) for at in range(frames))
    for frame in (first, *rest):
        frame.putpalette(PICTURE[0, :8].tobytes())
    first.save(file := io.BytesIO(), "GIF", save_all=True, append_images=rest, transparency=2, background=3)
    return file.getvalue()


_ALL_MODES = ("UNCHANGED", "GRAY", "GRAY_ALPHA", "RGB", "RGB_ALPHA")
FILES = {
    "16-bit gray and alpha": (_png(4, 2, 16), _ALL_MODES),
    "16-bit RGB": (_png(2, 3, 16), _ALL_MODES),
    "16-bit RGBA": (_png(6, 4, 16), _ALL_MODES),
    "8-bit RGBA": (_png(6, 4, 8), _ALL_MODES),
    "sRGB": (_png(2, 3, 8, sRGB=b"\0"), ("GRAY", "RGB")),
    "gamma": (_png(2, 3, 8, gAMA=struct.pack(">I", 55_000)), ("GRAY",)),
    "transparent GIF": (_gif(1), ("UNCHANGED",)),
    "animated GIF": (_gif(3), ("UNCHANGED",)),
}


def decodings(lib, reader, name):
    content, modes = FILES[name]
    results = [reader.decode_image(lib.tensor(list(content), dtype=lib.uint8), mode).numpy() for mode in modes]
    return [f"{result.dtype}{list(result.shape)} {zlib.crc32(result.tobytes())}" for result in results]


if __name__ == "__main__":
    import torch
    import torchvision
    from torchvision import transforms
    from torchvision.transforms import v2

    recorded = {f"decoded {name}": decodings(torch, torchvision.io, name) for name in FILES}
    for version, module in {"v1": transforms, "v2": v2}.items():
        for case, kinds in CASES.items():
            recorded[f"{version} {case}"] = [figures(torch, module, case, image(torch, kind)) for kind in kinds]
    RECORDING.write_text("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in recorded.items()) + "\n}\n")

"""Images of noise, for trying a program with no data."""

from __future__ import annotations

import operator
from typing import Any

from clorch._core.settings.generator import Generator
from clorch._operators.sampling import randint, randn
from clorch.vision.datasets.vision import Transform, VisionDataset
from clorch.vision.transforms.functional import to_pil_image

__all__ = ["FakeData"]


class FakeData(VisionDataset):
    """Sample `i` depends only on `i + random_offset`, and drawing it leaves the default generator alone."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Transform = None,
        target_transform: Transform = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size, self.num_classes, self.random_offset = size, image_size, num_classes, random_offset

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        if index >= len(self):
            raise IndexError(f"Index {index} is out of range for {len(self)} samples")
        generator = Generator().manual_seed(operator.index(index) + self.random_offset)
        image = to_pil_image(randn(*self.image_size, generator=generator, device="cpu"))
        return self._sample(image, int(randint(self.num_classes, (), generator=generator, device="cpu")))

    def __len__(self) -> int:
        return self.size

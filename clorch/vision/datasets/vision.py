"""The base of the image data sets."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from clorch.utils.data import Dataset

__all__ = ["VisionDataset"]

Root = str | os.PathLike[str]
Transform = Callable[..., Any] | None


def _transformed(transform: Transform, target_transform: Transform, image: Any, target: Any) -> tuple[Any, Any]:
    image = image if transform is None else transform(image)
    return image, target if target_transform is None else target_transform(target)


class VisionDataset(Dataset[Any]):
    """Holds a folder, and either `transforms` for a pair, or `transform` and `target_transform` for its halves."""

    def __init__(
        self,
        root: Root | None = None,
        transforms: Transform = None,
        transform: Transform = None,
        target_transform: Transform = None,
    ) -> None:
        if transform is not None or target_transform is not None:
            if transforms is not None:
                raise ValueError("transforms cannot be combined with transform or target_transform")
            transforms = functools.partial(_transformed, transform, target_transform)
        self.root: Any = os.path.expanduser(root) if isinstance(root, str) else root
        self.transforms, self.transform, self.target_transform = transforms, transform, target_transform

    def _sample(self, image: Any, target: Any) -> tuple[Any, Any]:
        return _transformed(self.transform, self.target_transform, image, target)

    def _joint_sample(self, image: Any, target: Any) -> Any:
        return (image, target) if self.transforms is None else self.transforms(image, target)

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} is a VisionDataset, so it must define __len__")

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        facts = {"Number of datapoints": len(self), "Root location": self.root}
        changes = {"Transform": self.transform, "Target transform": self.target_transform}
        before, after = ([f"{name}: {x}" for name, x in part.items() if x is not None] for part in (facts, changes))
        lines = [f"Dataset {type(self).__name__}", *before, *self.extra_repr().splitlines(), *after]
        return "\n".join(lines).replace("\n", "\n    ")

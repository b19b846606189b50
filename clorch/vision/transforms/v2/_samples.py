"""How a v2 transform finds the images in a sample, and gives them all the same treatment."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from PIL.Image import Image

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch.vision.transforms import _image
from clorch.vision.transforms._base import ImageTransform


def _is_plain(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and not isinstance(leaf, _image.Image)


def whole(inputs: tuple[Any, ...]) -> Any:
    """The sample that a call's arguments make up."""
    return inputs[0] if len(inputs) == 1 else inputs


def _rebuilt(sample: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(sample, dict):
        twin = sample.copy()
        twin.update({key: _rebuilt(part, leaves) for key, part in sample.items()})
        return twin
    if isinstance(sample, list | tuple):
        return getattr(sample, "_make", type(sample))([_rebuilt(part, leaves) for part in sample])
    return next(leaves)


class Transform(ImageTransform):
    """The base of v2 transforms. A call takes any nest of lists, tuples and dicts, and returns the same nest.

    It changes PIL images and what `ToImage` made. If there are none, it changes the first tensor. The rest, such as
    labels, passes through. A subclass defines `transform`, and `make_params` if it is random.
    """

    _transformed_types: tuple[type, ...] = (Tensor, Image)

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        """A subclass may refuse a sample here."""

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        """The random choices for one sample, given its images."""
        return {"choice": self._choose(flat_inputs[0] if flat_inputs else None)}

    def transform(self, inpt: Any, params: Mapping[str, Any]) -> Any:
        return _image.like(inpt, self._render(_image.as_plain(inpt), params["choice"]))

    def forward(self, *inputs: Any) -> Any:
        sample = whole(inputs)
        leaves = trees.leaves(sample)
        self.check_inputs(leaves)
        has_images = any(isinstance(leaf, Image | _image.Image) for leaf in leaves)
        plain = [index for index, leaf in enumerate(leaves) if _is_plain(leaf)]
        labels = plain if has_images else plain[1:]
        wanted = [index for index, leaf in enumerate(leaves) if isinstance(leaf, self._transformed_types)]
        images = {index: leaves[index] for index in wanted if index not in labels}
        params = self.make_params(list(images.values()))
        for index, image in images.items():
            leaves[index] = self.transform(image, params)
        return _rebuilt(sample, iter(leaves))

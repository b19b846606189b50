"""How a v2 transform finds the parts of a sample, and gives them all the same treatment."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import PIL.Image

from clorch._core.support.trees import pytrees
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import empty
from clorch.vision.transforms._base import ImageTransform
from clorch.vision.transforms.v2 import functional as F
from clorch.vision.transforms.v2._dispatch import WhereTheyApply, call_if_it_applies, is_pure_tensor
from clorch.vision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask, Video

__all__ = [
    "Transform",
    "check_type",
    "get_bounding_boxes",
    "get_keypoints",
    "has_all",
    "has_any",
    "query_chw",
    "query_size",
]

Kind = type | Callable[[Any], bool]
LabelsGetter = str | Callable[[Any], Any] | None

PICTURES: tuple[Kind, ...] = (is_pure_tensor, PIL.Image.Image, Image, Video)
ANNOTATIONS = (BoundingBoxes, KeyPoints, Mask)


def check_type(obj: Any, types_or_checks: Sequence[Kind]) -> bool:
    return any(isinstance(obj, kind) if isinstance(kind, type) else kind(obj) for kind in types_or_checks)


def has_any(flat_inputs: list[Any], *types_or_checks: Kind) -> bool:
    return any(check_type(leaf, types_or_checks) for leaf in flat_inputs)


def has_all(flat_inputs: list[Any], *types_or_checks: Kind) -> bool:
    return all(has_any(flat_inputs, kind) for kind in types_or_checks)


def _first(flat_inputs: list[Any], kind: type) -> Any:
    for leaf in flat_inputs:
        if isinstance(leaf, kind):
            return leaf
    raise ValueError(f"The sample has no {kind.__name__}")


def get_bounding_boxes(flat_inputs: list[Any]) -> Any:
    return _first(flat_inputs, BoundingBoxes)


def get_keypoints(flat_inputs: list[Any]) -> Any:
    return _first(flat_inputs, KeyPoints)


def _agreed(flat_inputs: list[Any], kinds: Sequence[Kind], measure: Callable[[Any], list[int]]) -> tuple[int, ...]:
    sizes = {tuple(measure(leaf)) for leaf in flat_inputs if check_type(leaf, kinds)}
    if not sizes:
        raise TypeError("The sample has no image, nor anything else that has a size")
    if len(sizes) > 1:
        raise ValueError(f"The parts of a sample need to have one size, but they have {sorted(sizes)}")
    return sizes.pop()


def query_size(flat_inputs: list[Any]) -> tuple[int, ...]:
    """The height and the width that all parts have."""
    return _agreed(flat_inputs, (*PICTURES, *ANNOTATIONS), F.get_size)


def query_chw(flat_inputs: list[Any]) -> tuple[int, ...]:
    """The channels, the height and the width that all images have."""
    return _agreed(flat_inputs, PICTURES, F.get_dimensions)


def _usual_labels(sample: Any) -> Any:
    """The second of a pair, or what a dict there, or the sample itself, has under "labels" or a key like it."""
    holder = sample[1] if isinstance(sample, tuple | list) and len(sample) > 1 else sample
    if is_pure_tensor(holder):
        return holder
    keys = [key for key in holder if "label" in str(key).lower()] if isinstance(holder, Mapping) else []
    if not keys:
        raise ValueError("Cannot tell where the sample's labels are. Pass a function as labels_getter, or None")
    return holder[next((key for key in keys if key.lower() == "labels"), keys[0])]


def _no_labels(sample: Any) -> None:
    return None


def labels_finder(labels_getter: LabelsGetter) -> Callable[[Any], Any]:
    if callable(labels_getter):
        return labels_getter
    if labels_getter not in ("default", None):
        raise ValueError(f"labels_getter should be 'default', a function or None, but it is {labels_getter!r}")
    return _usual_labels if labels_getter else _no_labels


def whole(inputs: tuple[Any, ...]) -> Any:
    """The sample that a call's arguments make up."""
    return inputs[0] if len(inputs) == 1 else inputs


def rebuilt(sample: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(sample, dict):  # A subclass may have any constructor.
        twin = sample.copy()
        twin.update({key: rebuilt(part, leaves) for key, part in sample.items()})
        return twin
    if (node := pytrees.node_of(sample)) is None:
        return next(leaves)
    parts, context = node.flatten_fn(sample)
    return node.unflatten_fn([rebuilt(part, leaves) for part in parts], context)


class Transform(ImageTransform):
    """The base of v2 transforms. A call takes any nest of lists, tuples and dicts, and returns the same nest.

    It changes PIL images and `tv_tensors`. If there is no image or video, it takes the first plain tensor for one. The
    rest, such as labels, passes through. A subclass defines `transform`, and `make_params` if it is random.
    """

    _transformed_types: tuple[Kind, ...] = (Tensor, PIL.Image.Image)
    _functions: Any = WhereTheyApply()
    _call_kernel = staticmethod(call_if_it_applies)

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        """A subclass may refuse a sample here."""

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        """The random choices for one sample, given the parts that will change."""
        return {"choice": self._choose(self._blank_like(flat_inputs))}

    def transform(self, inpt: Any, params: Mapping[str, Any]) -> Any:
        return self._render(inpt, params["choice"])

    def _blank_like(self, flat_inputs: list[Any]) -> Tensor | None:
        """An image with no pixels, for a choice that depends on the size."""
        return None

    def _fill_for(self, img: Any) -> Any:
        fill = super()._fill_for(img)
        return fill.get(type(img), fill.get("others")) if isinstance(fill, dict) else fill

    def _needs_transform_list(self, flat_inputs: list[Any]) -> list[bool]:
        needs = [check_type(leaf, self._transformed_types) for leaf in flat_inputs]
        plain = [index for index, leaf in enumerate(flat_inputs) if needs[index] and is_pure_tensor(leaf)]
        for index in plain if has_any(flat_inputs, PIL.Image.Image, Image, Video) else plain[1:]:
            needs[index] = False
        return needs

    def forward(self, *inputs: Any) -> Any:
        sample = whole(inputs)
        leaves = pytrees.leaves(sample)
        self.check_inputs(leaves)
        wanted = [index for index, needs in enumerate(self._needs_transform_list(leaves)) if needs]
        params = self.make_params([leaves[index] for index in wanted])
        for index in wanted:
            leaves[index] = self.transform(leaves[index], params)
        return rebuilt(sample, iter(leaves))


class BySize(Transform):
    """Its choice depends on the size, so the parts must agree on that."""

    def _blank_like(self, flat_inputs: list[Any]) -> Tensor:
        return empty(query_size(flat_inputs), device="meta")


class ByChannels(Transform):
    """Its choice depends on the channels too."""

    def _blank_like(self, flat_inputs: list[Any]) -> Tensor:
        return empty(query_chw(flat_inputs), device="meta")


class WithoutAnnotations(Transform):
    """It could not keep boxes, masks and key points true to the image."""

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        if has_any(flat_inputs, *ANNOTATIONS):
            raise TypeError(f"{type(self).__name__} cannot take boxes, masks or key points")

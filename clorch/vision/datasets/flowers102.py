"""The Oxford 102 flowers (Nilsback and Zisserman, 2008)."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from clorch.vision.datasets import _reading
from clorch.vision.datasets._sourced import LabelledFiles, Source
from clorch.vision.datasets.folder import default_loader
from clorch.vision.datasets.vision import Root, Transform

__all__ = ["Flowers102"]

_FOLDER = "flowers-102"
_NAMES = """
    pink primrose, hard-leaved pocket orchid, canterbury bells, sweet pea, english marigold, tiger lily,
    moon orchid, bird of paradise, monkshood, globe thistle, snapdragon, colt's foot, king protea, spear thistle,
    yellow iris, globe-flower, purple coneflower, peruvian lily, balloon flower, giant white arum lily, fire lily,
    pincushion flower, fritillary, red ginger, grape hyacinth, corn poppy, prince of wales feathers,
    stemless gentian, artichoke, sweet william, carnation, garden phlox, love in the mist, mexican aster,
    alpine sea holly, ruby-lipped cattleya, cape flower, great masterwort, siam tulip, lenten rose, barbeton daisy,
    daffodil, sword lily, poinsettia, bolero deep blue, wallflower, marigold, buttercup, oxeye daisy,
    common dandelion, petunia, wild pansy, primula, sunflower, pelargonium, bishop of llandaff, gaura, geranium,
    orange dahlia, pink-yellow dahlia?, cautleya spicata, japanese anemone, black-eyed susan, silverbush,
    californian poppy, osteospermum, spring crocus, bearded iris, windflower, tree poppy, gazania, azalea,
    water lily, rose, thorn apple, morning glory, passion flower, lotus, toad lily, anthurium, frangipani, clematis,
    hibiscus, columbine, desert-rose, tree mallow, magnolia, cyclamen, watercress, canna lily, hippeastrum,
    bee balm, ball moss, foxglove, bougainvillea, camellia, mallow, mexican petunia, bromelia, blanket flower,
    trumpet creeper, blackberry lily
"""


class Flowers102(LabelledFiles):
    """Photographs of 102 kinds of flower."""

    _download_url_prefix = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/"
    _file_dict: ClassVar = {
        "image": ("102flowers.tgz", "52808999861908f626f3c1f4e79d11fa"),
        "label": ("imagelabels.mat", "e0620be6f572b9609742df49c70aed4d"),
        "setid": ("setid.mat", "a5357ecc9cb78c4bef273ce3793fc85c"),
    }
    _splits_map: ClassVar = {"train": "trnid", "val": "valid", "test": "tstid"}
    classes = [name.strip() for name in _NAMES.split(",")]  # noqa: RUF012

    def __init__(
        self,
        root: Root,
        split: str = "train",
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
        loader: Callable[[Any], Any] = default_loader,
    ) -> None:
        super().__init__(root, split, list(self._splits_map), transform, target_transform, loader)
        self._obtain(download)
        folder = Path(self.root, _FOLDER)
        [numbers] = _reading.arrays_in(folder / self._file_dict["setid"][0], self._splits_map[split])
        [labels] = _reading.arrays_in(folder / self._file_dict["label"][0], "labels")
        self._image_files = [folder / f"jpg/image_{number:05d}.jpg" for number in numbers.ravel()]
        self._labels = (labels.ravel()[numbers.ravel() - 1] - 1).tolist()

    def _sources(self) -> list[Source]:
        return [
            Source(self._download_url_prefix + name, md5, _FOLDER, ["jpg"] if kind == "image" else ())
            for kind, (name, md5) in self._file_dict.items()
        ]

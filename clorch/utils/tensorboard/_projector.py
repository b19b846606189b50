"""The files from which TensorBoard's projector shows embeddings."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from google.protobuf import text_format
from tensorboard.compat import tf
from tensorboard.plugins.projector.projector_config_pb2 import ProjectorConfig

from clorch.utils.tensorboard import _media
from clorch.utils.tensorboard._arrays import as_array


class Projector:
    def __init__(self, log_dir: str) -> None:
        self._log_dir, self._config = log_dir, ProjectorConfig()

    def add(self, mat: Any, labels: Any, label_img: Any, step: int, tag: str, header: Sequence[str] | None) -> None:
        points = as_array(mat)
        images = None if label_img is None else _media.pixels(label_img, "NCHW", "NHWC")
        if points.ndim != 2:
            raise AssertionError(f"mat must have one row for each point, but has the shape {list(points.shape)}")
        for name, given in (("metadata", labels), ("label_img", images)):
            if given is not None and len(given) != len(points):
                raise AssertionError(f"mat has {len(points)} points, but {name} has {len(given)}")
        if header is not None and labels is not None and len(header) != len(labels[0]):
            raise AssertionError(f"metadata_header names {len(header)} columns, but metadata has {len(labels[0])}")
        folder = f"{step:05}/" + re.sub(r"[%/\\]", lambda found: f"%{ord(found[0]):02x}", tag)
        tf.io.gfile.makedirs(os.path.join(self._log_dir, folder))
        entry = self._config.embeddings.add(tensor_name=f"{tag}:{step:05}")
        entry.tensor_path = self._write(f"{folder}/tensors.tsv", _table(points.tolist()))
        if labels is not None:
            rows = [[label] for label in labels] if header is None else [header, *labels]
            entry.metadata_path = self._write(f"{folder}/metadata.tsv", _table(rows))
        if images is not None:
            side = math.ceil(math.sqrt(len(images)))
            sprite = _media.encoded(_media.tiled(images, side, side))
            entry.sprite.image_path = self._write(f"{folder}/sprite.png", sprite)
            entry.sprite.single_image_dim[:] = images.shape[2], images.shape[1]
        self._write("projector_config.pbtxt", text_format.MessageToString(self._config).encode())

    def _write(self, name: str, content: bytes) -> str:
        with tf.io.gfile.GFile(os.path.join(self._log_dir, name), "wb") as file:
            file.write(content)
        return name


def _table(rows: Iterable[Iterable[Any]]) -> bytes:
    return "".join("\t".join(map(str, row)) + "\n" for row in rows).encode()

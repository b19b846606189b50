"""Summaries of images, figures, video, sound and meshes."""

from __future__ import annotations

import io
import json
import warnings
import wave
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.mesh import metadata as mesh_metadata
from tensorboard.plugins.mesh.plugin_data_pb2 import MeshPluginData

from clorch.utils.tensorboard._arrays import HostArray, as_array, tensor_summary

_IMAGES_IN_A_ROW = 8


def pixels(logged: Any, dataformats: str, order: str) -> HostArray:
    """Bytes with the dimensions in `order`, of which `dataformats` names some. Gray becomes RGB."""
    array, given = as_array(logged), dataformats.upper()
    if len(given) != array.ndim or len(set(given)) != len(given) or not set("HW") <= set(given) <= set(order):
        raise AssertionError(f"dataformats={dataformats!r} does not describe the shape {list(array.shape)}")
    if array.dtype != np.uint8:
        array = (array.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
    absent = [letter for letter in order if letter not in given]
    names = [*absent, *given]
    array = array[(None,) * len(absent)].transpose([names.index(letter) for letter in order])
    return array.repeat(3, axis=-1) if array.shape[-1] == 1 else array


def tiled(images: HostArray, columns: int, rows: int | None = None) -> Image.Image:
    """One picture of a batch in NHWC order. Cells that are left over are black."""
    count, height, width, channels = images.shape
    rows = rows or -(-count // columns)
    cells = np.pad(images, [(0, rows * columns - count), (0, 0), (0, 0), (0, 0)])
    grid = cells.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return Image.fromarray(grid.reshape(rows * height, columns * width, channels))


def encoded(picture: Image.Image, format: str = "PNG", **options: Any) -> bytes:
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def _picture(logged: Any, dataformats: str) -> Image.Image:
    images = pixels(logged, dataformats, "NHWC")
    return tiled(images, min(len(images), _IMAGES_IN_A_ROW))


def _image_summary(tag: str, picture: Image.Image, content: bytes) -> Summary:
    shown = Summary.Image(
        height=picture.height, width=picture.width, colorspace=len(picture.getbands()), encoded_image_string=content
    )
    return Summary(value=[Summary.Value(tag=tag, image=shown)])


def image(tag: str, logged: Any, dataformats: str) -> Summary:
    picture = _picture(logged, dataformats)
    return _image_summary(tag, picture, encoded(picture))


def boxed_image(
    tag: str, logged: Any, boxes: Any, rescale: float, dataformats: str, labels: Sequence[str] | str | None
) -> Summary:
    picture, corners = _picture(logged, dataformats), as_array(boxes).tolist()
    captions = [labels] if isinstance(labels, str) else labels or [""] * len(corners)
    if len(captions) != len(corners):
        raise ValueError(f"There are {len(corners)} boxes but {len(captions)} labels")
    pen = ImageDraw.Draw(picture)
    for (left, top, right, bottom), caption in zip(corners, captions, strict=True):
        pen.polygon([(left, top), (right, top), (right, bottom), (left, bottom)], outline="red", width=2)
        if caption:
            pen.rectangle(pen.textbbox((left, bottom), caption, anchor="ld"), fill="red")
            pen.text((left, bottom), caption, fill="black", anchor="ld")
    size = int(picture.width * rescale), int(picture.height * rescale)
    return _image_summary(tag, picture, encoded(picture.resize(size, Image.Resampling.LANCZOS)))


def figures(tag: str, drawn: Sequence[Any], close: bool) -> Summary:
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    rendered = []
    for figure in drawn:
        content, (width, height) = FigureCanvasAgg(figure).print_to_buffer()
        rendered.append(np.frombuffer(content, np.uint8).reshape(height, width, 4)[..., :3])
        if close:
            pyplot.close(figure)
    return image(tag, np.stack(rendered), "NHWC")


def video(tag: str, logged: Any, fps: float) -> Summary:
    """An animated GIF, with the clips of the batch in a grid whose sides are powers of two."""
    moments = pixels(logged, "NTCHW", "TNHWC")
    count = moments.shape[1]
    cells, rows = 1 << (count - 1).bit_length(), 1 << (count.bit_length() - 1) // 2
    first, *rest = (tiled(clips, cells // rows, rows) for clips in moments)
    animation = encoded(first, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
    return _image_summary(tag, first, animation)


def audio(tag: str, logged: Any, sample_rate: int) -> Summary:
    samples = as_array(logged).squeeze()
    if samples.ndim != 1:
        raise AssertionError(f"A sound must have one channel, but {tag!r} has the shape {list(samples.shape)}")
    if np.abs(samples).max() > 1:
        warnings.warn(f"The sound {tag!r} is clipped to the range from -1 to 1", stacklevel=3)
    file = io.BytesIO()
    with wave.open(file, "wb") as track:
        track.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
        track.writeframes((samples.clip(-1, 1) * 32767).astype(np.int16).tobytes())
    sound = Summary.Audio(
        sample_rate=sample_rate,
        num_channels=1,
        length_frames=len(samples),
        encoded_audio_string=file.getvalue(),
        content_type="audio/wav",
    )
    return Summary(value=[Summary.Value(tag=tag, audio=sound)])


def mesh(tag: str, vertices: Any, colors: Any, faces: Any, config: dict[str, Any] | None) -> Summary:
    given = {MeshPluginData.VERTEX: vertices, MeshPluginData.FACE: faces, MeshPluginData.COLOR: colors}
    parts = {kind: as_array(part).astype(np.float32) for kind, part in given.items() if part is not None}
    present, settings = mesh_metadata.get_components_bitmask(parts), json.dumps(config or {}, sort_keys=True)
    whole = Summary()
    for kind, part in parts.items():
        metadata = mesh_metadata.create_summary_metadata(tag, None, kind, present, part.shape, json_config=settings)
        name = mesh_metadata.get_instance_name(tag, kind)
        whole.MergeFrom(tensor_summary(name, part, "mesh", metadata.plugin_data.content))
    return whole

"""An exported model, and how it is saved."""

from __future__ import annotations

import functools
import importlib
import os
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch._runtime.system.drafts import scratch_folder
from clorch.utils import _pytree

if TYPE_CHECKING:
    from clorch.onnx._protos import Listing

Destination = str | os.PathLike[str] | IO[bytes]

# A protobuf message holds 2 GiB, and the operators need some of that.
_MOST_INLINE_BYTES = (1 << 31) - (1 << 26)


class ONNXProgram:
    """What `export` returns. It has its own copy of the weights."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing

    @property
    def model_proto(self) -> Any:
        """A new `onnx.ModelProto` that holds the weights."""
        return self._listing.proto(True, False, None, "")

    def save(
        self,
        destination: Destination,
        *,
        include_initializers: bool = True,
        keep_initializers_as_inputs: bool = False,
        external_data: bool | None = None,
    ) -> None:
        """With `external_data`, or if they pass 2 GB, the weights go to a second file, whose name has `.data` added."""
        proto = functools.partial(self._listing.proto, include_initializers, keep_initializers_as_inputs)
        is_large = include_initializers and self._listing.nbytes > _MOST_INLINE_BYTES
        if not isinstance(destination, str | os.PathLike):
            if is_large or external_data:
                raise ValueError("Weights past 2 GB, and external_data, need a second file. Give a path to save to")
            destination.write(proto(None, "").SerializeToString())
            return
        path = Path(os.path.realpath(destination))
        if path.is_dir():
            raise IsADirectoryError(f"{os.fspath(destination)!r} is a folder. Give the name of the file to write")
        if not path.parent.is_dir():
            raise FileNotFoundError(f"The folder of {os.fspath(destination)!r} does not exist")
        beside = path.with_name(f"{path.name}.data")
        with scratch_folder(path.parent) as scratch:
            with (scratch / "data").open("wb") as data:
                model = proto(data if is_large or (external_data and include_initializers) else None, beside.name)
            (scratch / "model").write_bytes(model.SerializeToString())
            if (scratch / "data").stat().st_size:
                path.unlink(missing_ok=True)  # An older model must never be found with these weights.
                (scratch / "data").replace(beside)
            (scratch / "model").replace(path)

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        """Run it under onnxruntime, on arguments of the example's form."""
        given = [leaf for leaf in _pytree.tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if len(given) != len(self._listing.inputs):
            raise TypeError(f"The model takes {len(self._listing.inputs)} tensors, but was given {len(given)}")
        feed = {port.name: each.numpy(force=True) for port, each in zip(self._listing.inputs, given, strict=True)}
        return tuple(map(tensor, self._session.run(None, feed)))

    @functools.cached_property
    def _session(self) -> Any:
        runtime = importlib.import_module("onnxruntime")
        with scratch_folder() as scratch:
            self.save(scratch / "model.onnx")
            return runtime.InferenceSession(scratch / "model.onnx", providers=["CPUExecutionProvider"])

    def optimize(self) -> None:
        """Constants were folded, and idle operators dropped, as the graph was made. Nothing is left for this to do."""

    def __repr__(self) -> str:
        ports = ([port.name for port in each] for each in (self._listing.inputs, self._listing.outputs))
        return "ONNXProgram(inputs={}, outputs={}, opset={})".format(*ports, self._listing.opset)

"""Converts between a sharded checkpoint and a `torch.save` file, in one process."""

from __future__ import annotations

import argparse
import os
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

from clorch import serialization
from clorch._core.support.missing import missing_names
from clorch.distributed.checkpoint.api import CheckpointException
from clorch.distributed.checkpoint.default_planner import _EmptyStateDictLoadPlanner
from clorch.distributed.checkpoint.filesystem import FileSystemReader
from clorch.distributed.checkpoint.state_dict_loader import _load_state_dict
from clorch.distributed.checkpoint.state_dict_saver import save

__all__ = ["dcp_to_torch_save", "torch_save_to_dcp"]
__getattr__ = missing_names(__name__)


def dcp_to_torch_save(dcp_checkpoint_dir: str | os.PathLike[str], torch_save_path: str | os.PathLike[str]) -> None:
    """It needs memory for the whole checkpoint."""
    state: dict[str, Any] = {}
    _load_state_dict(state, FileSystemReader(dcp_checkpoint_dir), no_dist=True, planner=_EmptyStateDictLoadPlanner())
    serialization.save(state, torch_save_path)


def torch_save_to_dcp(torch_save_path: str | os.PathLike[str], dcp_checkpoint_dir: str | os.PathLike[str]) -> None:
    """The file is read as `torch.load` reads it by default, so it cannot run code."""
    try:
        state = serialization.load(torch_save_path, map_location="cpu")
    except pickle.UnpicklingError as error:
        error.add_note("Here, weights_only is turned off by TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 in the environment")
        raise
    if not isinstance(state, Mapping):
        raise TypeError(f"{torch_save_path} holds a {type(state).__name__}, and only a dict can be converted")
    save(state, checkpoint_id=dcp_checkpoint_dir, no_dist=True)


def _main(arguments: Sequence[str] | None = None) -> None:
    conversions = {"torch_to_dcp": torch_save_to_dcp, "dcp_to_torch": dcp_to_torch_save}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=conversions)
    parser.add_argument("src", help="the file or folder to read")
    parser.add_argument("dst", help="the folder or file to write")
    options = parser.parse_args(arguments)
    try:
        conversions[options.mode](options.src, options.dst)
    except (CheckpointException, OSError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    _main()

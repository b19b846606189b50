"""Where a DataLoader stands. What `state_dict` returns is part of the format of `clorch.checkpoint`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from clorch._runtime.system.ownership import is_sole_holder
from clorch.utils.data._utils import randomness, shares
from clorch.utils.data.dataset import IterableDataset

if TYPE_CHECKING:
    from clorch.utils.data.dataloader import DataLoader


class Position:
    """After `load_state_dict`, the loader's next iterator goes on from where the saved one stood."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.loader, self.is_stream = loader, isinstance(loader.dataset, IterableDataset)
        if self.is_stream and loader.num_workers > 1 and not loader.in_order:
            raise ValueError("The position in an IterableDataset cannot be saved with in_order=False")

    def state_dict(self) -> dict[str, Any]:
        settings = {"shape": self._shape(), "order": shares.order_of(self.loader), "random": self.random_states()}
        return settings | (self.loader._resumed or self._progress())

    def random_states(self) -> randomness.States:
        return randomness.states_of(randomness.sources_in(self.loader))

    def dealt_again(self, saved: Sequence[dict[str, Any]], ranks: int) -> dict[str, Any]:
        """The state, without "random", for this one of `ranks` loaders that take over from the `saved` ones."""
        epoch = shares.rest_of_epoch(saved, shares.order_of(self.loader), ranks)
        return {"shape": self._shape(), "epoch": epoch, "workers": None}

    def _progress(self) -> dict[str, Any]:
        loader = self.loader
        # A pass whose iterator the script has dropped is over, even if the loader keeps it for its workers.
        is_dropped = loader._iterator is not None and is_sole_holder(loader, "_iterator")
        latest = loader._latest() if loader._latest else None
        if latest is not None and not (is_dropped or latest._is_over):
            return {"epoch": latest._saved_epoch(), "workers": latest._saved_workers()}
        return {"epoch": None, "workers": None if loader._iterator is None else loader._iterator._idle_workers()}

    def _shape(self) -> dict[str, Any]:
        """What must stay the same for a count of batches to mean the same."""
        loader = self.loader
        if self.is_stream:
            return {"batch_size": loader.batch_size, "num_workers": loader.num_workers}
        try:
            return {"batch_size": loader.batch_size, "batches": len(loader)}
        except (TypeError, NotImplementedError):
            return {"batch_size": loader.batch_size}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        loader, epoch, workers = self.loader, state["epoch"], state["workers"]
        if epoch is not None and state["shape"] != self._shape():
            raise ValueError(
                f"The DataLoader was saved part-way through an epoch with {state['shape']}, but has {self._shape()}"
            )
        randomness.set_states(randomness.sources_in(loader), state["random"])
        loader._resumed = {"epoch": epoch, "workers": workers}

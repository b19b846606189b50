"""`save` and `async_save`. All ranks write into a draft, which one rename then makes the checkpoint."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import os
import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from clorch._checkpointing import arrays
from clorch._checkpointing.tree import Array
from clorch._runtime.observe import callsite
from clorch._runtime.record import capture, segment
from clorch._runtime.system.drafts import scratch_folder
from clorch.distributed.checkpoint import _format, _options, _pending
from clorch.distributed.checkpoint._leaves import leaves_of
from clorch.distributed.checkpoint._plan import Holdings, planned
from clorch.distributed.checkpoint._signals import Signals
from clorch.distributed.checkpoint._stored import Entry, described
from clorch.distributed.checkpoint._team import Team
from clorch.distributed.checkpoint.default_planner import DefaultSavePlanner
from clorch.distributed.checkpoint.filesystem import FileSystemWriter
from clorch.distributed.checkpoint.metadata import Metadata
from clorch.distributed.checkpoint.staging import BlockingAsyncStager, DefaultStager
from clorch.distributed.checkpoint.stateful import Stateful

__all__ = ["AsyncCheckpointerType", "AsyncSaveResponse", "async_save", "save", "save_state_dict"]


class AsyncCheckpointerType(enum.Enum):
    """A speed hint. A thread writes in either case."""

    THREAD = "thread"
    PROCESS = "process"


@dataclasses.dataclass
class AsyncSaveResponse:
    staging_completion: Future[None]
    upload_completion: Future[Metadata]


class _Save:
    """One save on one rank. Closing `cleanup` removes what is left of the draft."""

    # These are known once `prepare` has returned.
    draft: Path
    save_id: str
    entries: dict[str, Entry]
    blocks: list[Array]

    def __init__(self, team: Team, writer: FileSystemWriter, planner: Any, use_collectives: bool) -> None:
        capture.refuse("saves a checkpoint. Do that outside the function")
        if not use_collectives and team.size > 1:
            raise NotImplementedError("The ranks always agree on one checkpoint, so use_collectives must be True")
        self.team, self.planner = team, _options.standard(planner, DefaultSavePlanner)
        self.folder, self.syncs, self.overwrites = writer.path.absolute(), writer.sync_files, writer.overwrite
        self.cleanup = contextlib.ExitStack()
        self.signals: Signals | None = None

    def prepare(self, state_dict: Mapping[Any, Any], in_background: bool) -> None:
        """Agree on who writes what, and take that from the state dict."""
        holdings = Holdings({})

        def begin() -> tuple[dict[str, Entry], tuple[str, str] | None]:
            nonlocal holdings
            _pending.wait_for(self.folder)
            arrays.prepare()
            state = {key: each.state_dict() if isinstance(each, Stateful) else each for key, each in state_dict.items()}
            holdings = Holdings(leaves_of(state, self.planner.flatten_state_dict))
            segment.synchronize()  # A pending error must not end up as a checkpoint.
            return holdings.entries, self._make_draft() if self.team.rank == self.team.coordinator else None

        def take() -> None:
            self.folder.mkdir(parents=True, exist_ok=True)  # A network file system may remember it as absent.
            if not self.draft.is_dir():
                raise RuntimeError(f"This rank cannot see the draft in {self.folder}. All ranks must share one folder")
            self.entries, shares = planned(held, self.planner.dedup_save_to_lowest_rank)
            self.blocks = holdings.blocks(shares[self.team.rank], copying=in_background)
            if in_background and self.team.size > 1:
                self.signals = Signals(self.team, self.draft)

        held, drafts = zip(*self.team.step("reading the state dict", begin), strict=True)
        draft, self.save_id = drafts[self.team.coordinator]
        self.draft = self.folder / draft
        self.team.step("planning", take)

    def _make_draft(self) -> tuple[str, str]:
        if not self.overwrites and (self.folder / _format.METADATA).exists():
            raise RuntimeError(f"A checkpoint already exists in {self.folder}, and the writer has overwrite=False")
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.cleanup.enter_context(scratch_folder(self.folder))
        (draft / _format.PARTS).mkdir()
        return draft.name, secrets.token_hex(8)

    def finish(self) -> Metadata:
        def write() -> list[int]:
            blocks, self.blocks = self.blocks, []
            return _format.write_part(self.draft, self.team.rank, blocks, self.syncs)

        def commit() -> None:
            if self.team.rank == self.team.coordinator:
                _format.commit(self.draft, self.save_id, self.entries, checksums, self.syncs)

        step: Callable[[str, Callable[[], Any]], list[Any]] = (self.signals or self.team).step
        with self.cleanup, self.signals.present() if self.signals else contextlib.nullcontext():
            checksums = step("writing", write)
            step("committing", commit)
        return described(self.entries, self.folder, self.save_id)

    def now(self, state_dict: Mapping[Any, Any]) -> Metadata:
        with self.cleanup:
            self.prepare(state_dict, in_background=False)
            return self.finish()

    def later(self, state_dict: Mapping[Any, Any]) -> Future[Metadata]:
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self.cleanup)
            self.prepare(state_dict, in_background=True)
            saving = _pending.Saving(self.folder, self.finish)
            on_failure.pop_all()
        return saving


def save(
    state_dict: Mapping[str, Any],
    storage_writer: FileSystemWriter | None = None,
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    planner: DefaultSavePlanner | None = None,
    process_group: Any = None,
    no_dist: bool = False,
    use_collectives: bool = True,
) -> Metadata:
    """Every rank of the group calls this, and writes its own part. If it fails, the folder's old checkpoint stays."""
    writer = _options.storage(storage_writer, checkpoint_id, FileSystemWriter)
    return _Save(Team("save", process_group, no_dist), writer, planner, use_collectives).now(state_dict)


def async_save(
    state_dict: Mapping[str, Any],
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    storage_writer: FileSystemWriter | None = None,
    planner: DefaultSavePlanner | None = None,
    process_group: Any = None,
    async_checkpointer_type: AsyncCheckpointerType = AsyncCheckpointerType.THREAD,
    async_stager: BlockingAsyncStager | None = None,
    no_dist: bool = False,
    use_collectives: bool = True,
) -> Future[Metadata] | AsyncSaveResponse:
    """As `save`, but it returns once this rank's part is copied, and another thread writes that."""
    AsyncCheckpointerType(async_checkpointer_type)
    stager = _options.standard(async_stager, BlockingAsyncStager)
    writer = _options.storage(storage_writer, checkpoint_id, FileSystemWriter)
    saving = _Save(Team("save", process_group, no_dist), writer, planner, use_collectives).later(state_dict)
    if not (isinstance(stager, DefaultStager) and stager._config.use_async_staging):
        return saving
    staging: Future[None] = Future()
    staging.set_result(None)
    return AsyncSaveResponse(staging, saving)


def _save_state_dict(
    state_dict: Mapping[str, Any],
    storage_writer: FileSystemWriter,
    process_group: Any = None,
    coordinator_rank: int = 0,
    no_dist: bool = False,
    planner: DefaultSavePlanner | None = None,
    use_collectives: bool = True,
) -> Metadata:
    team = Team("save", process_group, no_dist, coordinator_rank)
    writer = _options.storage(storage_writer, None, FileSystemWriter)
    return _Save(team, writer, planner, use_collectives).now(state_dict)


def save_state_dict(
    state_dict: Mapping[str, Any],
    storage_writer: FileSystemWriter,
    process_group: Any = None,
    coordinator_rank: int = 0,
    no_dist: bool = False,
    planner: DefaultSavePlanner | None = None,
) -> Metadata:
    callsite.warn("`save_state_dict` is deprecated. Use `save`", FutureWarning)
    return _save_state_dict(state_dict, storage_writer, process_group, coordinator_rank, no_dist, planner)

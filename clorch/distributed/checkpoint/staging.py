"""The options of how `async_save` takes its snapshot. It is always complete when the call returns."""

from __future__ import annotations

import dataclasses

__all__ = ["BlockingAsyncStager", "DefaultStager", "StagingOptions"]


@dataclasses.dataclass
class StagingOptions:
    """With `use_async_staging`, `async_save` returns an `AsyncSaveResponse`. The others are speed hints."""

    use_pinned_memory: bool = True
    use_shared_memory: bool = True
    use_async_staging: bool = True
    use_non_blocking_copy: bool = True


class BlockingAsyncStager:
    def __init__(self, cache_staged_state_dict: bool = False, type_check: bool = False) -> None:
        self.cache_staged_state_dict, self.type_check = cache_staged_state_dict, type_check

    def synchronize_staging(self) -> None:
        """No snapshot is ever under way."""

    def close(self) -> None:
        """Nothing is kept between saves."""


class DefaultStager(BlockingAsyncStager):
    def __init__(self, config: StagingOptions | None = None) -> None:
        super().__init__()
        self._config = config or StagingOptions()

"""The errors of `torch.distributed`."""

__all__ = ["DistBackendError", "DistError", "DistNetworkError", "DistStoreError", "QueueEmptyError"]


class DistError(RuntimeError):
    """The base of the others."""


class DistBackendError(DistError):
    """A collective failed, timed out, or was not the same on all ranks."""


class DistNetworkError(DistError):
    """The address of a store cannot be used, or the store was lost."""


class DistStoreError(DistError):
    """Some rank did not join, a key did not come, or a store refused."""


class QueueEmptyError(DistStoreError):
    """A store's queue had nothing for a caller that would not wait."""

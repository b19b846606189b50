"""Key-value stores that processes share. They hold bytes, and never unpickle them."""

from clorch.distributed._stores.file import FileStore
from clorch.distributed._stores.interface import PrefixStore, Store
from clorch.distributed._stores.table import HashStore
from clorch.distributed._stores.tcp import TCPStore

__all__ = ["FileStore", "HashStore", "PrefixStore", "Store", "TCPStore"]

"""`save` and `load`, in PyTorch's own file formats."""

from clorch._core.support.missing import missing_names
from clorch.serialization._archive import _is_zipfile as _is_zipfile
from clorch.serialization._helpers import (
    StorageType,
    check_module_version_greater_or_equal,
    mkdtemp,
    normalize_storage_type,
    storage_to_tensor_type,
)
from clorch.serialization._legacy import MAGIC_NUMBER as MAGIC_NUMBER
from clorch.serialization._legacy import PROTOCOL_VERSION as PROTOCOL_VERSION
from clorch.serialization._load import get_unsafe_globals_in_checkpoint, load
from clorch.serialization._locations import (
    default_restore_location,
    location_tag,
    register_package,
    validate_cuda_device,
    validate_hpu_device,
)
from clorch.serialization._names import _get_layout as _get_layout
from clorch.serialization._options import (
    LoadEndianness,
    get_crc32_options,
    get_default_load_endianness,
    get_default_mmap_options,
    set_crc32_options,
    set_default_load_endianness,
    set_default_mmap_options,
    skip_data,
)
from clorch.serialization._restricted import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals
from clorch.serialization._save import DEFAULT_PROTOCOL as DEFAULT_PROTOCOL
from clorch.serialization._save import save
from clorch.serialization._sources import SourceChangeWarning
from clorch.storage._thread_options import thread_options as _serialization_tls

__all__ = [
    "LoadEndianness",
    "SourceChangeWarning",
    "StorageType",
    "add_safe_globals",
    "check_module_version_greater_or_equal",
    "clear_safe_globals",
    "default_restore_location",
    "get_crc32_options",
    "get_default_load_endianness",
    "get_default_mmap_options",
    "get_safe_globals",
    "get_unsafe_globals_in_checkpoint",
    "load",
    "location_tag",
    "mkdtemp",
    "normalize_storage_type",
    "register_package",
    "safe_globals",
    "save",
    "set_crc32_options",
    "set_default_load_endianness",
    "set_default_mmap_options",
    "skip_data",
    "storage_to_tensor_type",
    "validate_cuda_device",
    "validate_hpu_device",
]
__getattr__ = missing_names(__name__)

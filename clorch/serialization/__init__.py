"""`save` and `load`, in PyTorch's own file formats."""

from clorch._core.support.missing import missing_names
from clorch.serialization._load import default_restore_location as default_restore_location
from clorch.serialization._load import get_unsafe_globals_in_checkpoint as get_unsafe_globals_in_checkpoint
from clorch.serialization._load import load
from clorch.serialization._names import _get_layout as _get_layout
from clorch.serialization._restricted import add_safe_globals as add_safe_globals
from clorch.serialization._restricted import clear_safe_globals as clear_safe_globals
from clorch.serialization._restricted import get_safe_globals as get_safe_globals
from clorch.serialization._restricted import safe_globals as safe_globals
from clorch.serialization._save import DEFAULT_PROTOCOL as DEFAULT_PROTOCOL
from clorch.serialization._save import save

# Only these two are also top-level names.
__all__ = ["load", "save"]
__getattr__ = missing_names(__name__)

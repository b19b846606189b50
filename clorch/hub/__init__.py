"""Published weights and models. The cache is PyTorch's, so what either library fetched serves both."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.hub._downloads import (
    HASH_REGEX,
    _get_torch_home,
    download_url_to_file,
    get_dir,
    load_state_dict_from_url,
    set_dir,
)
from clorch.hub._entry_points import help, list, load

__all__ = ["download_url_to_file", "get_dir", "help", "list", "load", "load_state_dict_from_url", "set_dir"]

__getattr__ = _missing_names(__name__)

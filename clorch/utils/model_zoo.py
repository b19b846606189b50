"""The older name of `hub.load_state_dict_from_url`."""

from tqdm import tqdm

from clorch._core.support.missing import missing_names
from clorch.hub._downloads import load_state_dict_from_url as load_url

__all__ = ["load_url", "tqdm"]

__getattr__ = missing_names(__name__)

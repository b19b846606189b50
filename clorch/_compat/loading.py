"""Private names of `torch.utils.data`."""

import re
from typing import Any

from clorch.utils.data._utils import collate

# The codes of NumPy's dtypes for text and objects.
np_str_obj_array_pattern = re.compile("[OSUa]")


def pin_memory(data: Any, device: Any = None) -> Any:
    """PyTorch no longer uses `device` either."""
    return collate.pin_memory(data)

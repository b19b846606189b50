"""Private names of `torch.utils.data`."""

import re

# The codes of NumPy's dtypes for text and objects.
np_str_obj_array_pattern = re.compile("[OSUa]")

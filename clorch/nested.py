"""clorch has no nested tensors. Each function says so when it is called."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch._operators.refused import nested as _refusal

as_nested_tensor = _refusal("nested.as_nested_tensor")
masked_select = _refusal("nested.masked_select")
narrow = _refusal("nested.narrow")
nested_tensor = _refusal("nested.nested_tensor")
nested_tensor_from_jagged = _refusal("nested.nested_tensor_from_jagged")
to_padded_tensor = _refusal("nested.to_padded_tensor")

__getattr__ = _missing_names(__name__)

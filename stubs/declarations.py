"""What an op's own annotations do not tell a caller. Names are paths from `clorch`.

An op that is annotated to return `Any` returns a Tensor, unless it is listed here or has a named result.
"""

# The names that the types below may use.
VOCABULARY = {
    "Any": "typing.Any",
    "Callable": "collections.abc.Callable",
    "Decorated": "clorch._core.dispatch.define._F",
    "Literal": "typing.Literal",
    "Module": "clorch.nn.modules.module.Module",
    "ModuleType": "types.ModuleType",
    "Self": "typing.Self",
    "Sequence": "collections.abc.Sequence",
    "Size": "clorch._core.tensor.size.Size",
    "Tensor": "clorch._core.tensor.base.Tensor",
    "collections": "collections",
    "devices": "clorch._runtime.ir.devices",
    "dtypes": "clorch._runtime.ir.dtypes",
    "formats": "clorch._core.tensor.formats",
    "jax": "jax",
    "np": "numpy",
    "overload": "typing.overload",
    "return_types": "clorch.return_types",
    "typing": "typing",
}

# The functions that these modules define are written out. Any other is imported, and keeps its own annotations.
OP_MODULES = ("clorch._operators.*", "clorch.nn._*_exports", "clorch.special*")

OPERAND = "Tensor | float | complex"
OPERATOR_OPERAND = f"{OPERAND} | np.ndarray[Any, Any] | np.number[Any]"
_INTEGERS = "int | Sequence[int]"
_PAIR, _TRIPLE, _SEVERAL = "tuple[Tensor, Tensor]", "tuple[Tensor, Tensor, Tensor]", "tuple[Tensor, ...]"


def _each(names: str, value: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), value)


ROLES = {"Array": "Tensor", **_each("Operand Scalar Raw", OPERAND)}

# The type of a parameter that is annotated `Any`, by its name.
PARAMETERS = {
    **_each("alpha beta dx elements end exponent fill_value input max min other q src start step", OPERAND),
    **_each("test_elements value weight", OPERAND),
    **_each("axes destination dim order sections shifts size sizes source", _INTEGERS),
    **_each("split_size split_size_or_sections", _INTEGERS),
    "tensors": "Tensor | Sequence[Tensor]",
}

RESULTS = {
    **_each("Tensor.item Tensor.tolist Tensor.__dlpack__ call_jax to_dlpack _assert_async", "Any"),
    **_each("chunk dsplit gradient hsplit split split_copy split_with_sizes_copy unbind_copy vsplit", _SEVERAL),
    **_each("gru lstm lu rnn_relu rnn_tanh embedding_bag", _SEVERAL),
    **_each("adaptive_max_pool1d lstm_cell max_pool1d_with_indices std_mean var_mean", _PAIR),
    **_each("native_batch_norm native_group_norm native_layer_norm", _TRIPLE),
    **_each("_native_batch_norm_legit _native_batch_norm_legit_no_training", _TRIPLE),
    "Tensor.jax": "jax.Array",
    "Tensor.__new__": "Self",
}
# The type of a named result's field, where that is not Tensor.
FIELDS = {("histogramdd", "bin_edges"): _SEVERAL}

# A flag that, when true, makes an op return this in place of a Tensor.
SWITCHES = {"return_indices": _PAIR, **_each("as_tuple return_counts return_inverse", _SEVERAL)}


def _whole_or_along(name: str) -> list[str]:
    return ["(input: Tensor) -> Tensor", f"(input: Tensor, dim: int, keepdim: bool = False) -> return_types.{name}"]


_CONVERTING = "non_blocking: bool = False, copy: bool = False, *, memory_format: formats.memory_format | None = None"
_DTYPE = "dtype: dtypes.dtype | None = None"

# Whole signatures, for ops that choose between several by the arguments that they get.
OVERLOADS = {
    **{name: _whole_or_along(name) for name in ("median", "nanmedian")},
    **{name: [*_whole_or_along(name), "(input: Tensor, other: Tensor) -> Tensor"] for name in ("max", "min")},
    **{
        f"atleast_{rank}d": [
            "(tensor: Tensor, /) -> Tensor",
            f"(tensors: Sequence[Tensor], /) -> {_SEVERAL}",
            f"(first: Tensor, second: Tensor, /, *rest: Tensor) -> {_SEVERAL}",
        ]
        for rank in (1, 2, 3)
    },
    "where": [
        f"(condition: Tensor) -> {_SEVERAL}",
        f"(condition: Tensor, input: {OPERAND}, other: {OPERAND}) -> Tensor",
    ],
    "jit.__class__.__call__": [
        "(self, function: Module) -> Callable[..., Any]",
        "(self, function: Decorated) -> Decorated",
    ],
    "Tensor.__setitem__": ["(self, key: Any, value: Any) -> None"],
    **{f"Tensor.__{name}__": ["(self, other: object) -> Tensor"] for name in ("eq", "ne")},
    "Tensor.size": ["(self, dim: None = None) -> Size", "(self, dim: int) -> int"],
    "Tensor.stride": ["(self, dim: None = None) -> tuple[int, ...]", "(self, dim: int) -> int"],
    "Tensor.to": [
        f"(self, dtype: dtypes.dtype, {_CONVERTING}) -> Tensor",
        f"(self, device: devices.DeviceLike | None = None, {_DTYPE}, {_CONVERTING}) -> Tensor",
        f"(self, tensor: Tensor, {_CONVERTING}) -> Tensor",
    ],
    "Tensor.type": [
        "(self, dtype: None = None) -> str",
        "(self, dtype: dtypes.dtype | str | type, non_blocking: bool = False, *,"
        " memory_format: formats.memory_format | None = None) -> Tensor",
    ],
    "Tensor.view": [
        "(self, *sizes: int) -> Tensor",
        "(self, size: Sequence[int]) -> Tensor",
        "(self, dtype: dtypes.dtype) -> Tensor",
    ],
}

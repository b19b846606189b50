"""Memory formats and layouts, as PyTorch names them, and the strides that results take."""

from __future__ import annotations

from collections.abc import Sequence

from clorch._runtime.ir.layout import Layout, Shape, Spec, is_packed, layout_of, packed_strides


class _Constant:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name


class memory_format(_Constant):
    __module__ = "clorch"


class layout(_Constant):
    __module__ = "clorch"


class qscheme(_Constant):
    __module__ = "clorch"


contiguous_format = memory_format("contiguous_format")
preserve_format = memory_format("preserve_format")
channels_last = memory_format("channels_last")
channels_last_3d = memory_format("channels_last_3d")
strided = layout("strided")
sparse_coo = layout("sparse_coo")
sparse_csr = layout("sparse_csr")
sparse_csc = layout("sparse_csc")
sparse_bsr = layout("sparse_bsr")
sparse_bsc = layout("sparse_bsc")
jagged = layout("jagged")
per_tensor_affine = qscheme("per_tensor_affine")
per_tensor_symmetric = qscheme("per_tensor_symmetric")
per_channel_affine = qscheme("per_channel_affine")
per_channel_symmetric = qscheme("per_channel_symmetric")
per_channel_affine_float_qparams = qscheme("per_channel_affine_float_qparams")

_RANKS = {channels_last: 4, channels_last_3d: 5}


def _channels_last_order(ndim: int) -> Shape:
    return (0, *range(2, ndim), 1)


def is_in_format(given: Layout, format: memory_format) -> bool:
    if format not in _RANKS:
        return given.contiguous
    ndim = given.spec.ndim
    return ndim == _RANKS[format] and is_packed(given.shape, given.strides, _channels_last_order(ndim))


def in_format(spec: Spec, format: memory_format | None, like: Layout | None = None) -> Layout:
    """A dense layout for `spec`. `preserve_format`, which None also means, follows `like`."""
    if format is contiguous_format:
        return layout_of(spec)
    if format is None or format is preserve_format:
        if like is None:
            if format is preserve_format:
                raise RuntimeError("unsupported memory format Preserve: there is no tensor whose format to preserve")
            return layout_of(spec)
        return layout_of(spec, like.strides if like.dense else packed_strides(spec.shape, _order(spec.shape, [like])))
    if format not in _RANKS:
        raise TypeError(f"argument 'memory_format' must be torch.memory_format, not {type(format).__name__}")
    if spec.ndim != _RANKS[format]:
        raise RuntimeError(f"required rank {_RANKS[format]} tensor to use {format._name} format")
    return layout_of(spec, packed_strides(spec.shape, _channels_last_order(spec.ndim)))


# Rules for the strides of an op's result, given its spec and the layouts of the op's tensors.


def contiguous(result: Spec, operands: Sequence[Layout]) -> Layout:
    return layout_of(result)


def like_input(result: Spec, operands: Sequence[Layout]) -> Layout:
    return in_format(result, None, operands[0]) if operands[0].shape == result.shape else layout_of(result)


def elementwise(result: Spec, operands: Sequence[Layout]) -> Layout:
    """Dimensions keep the order in memory that the operands give them, the first operand deciding."""
    if all(operand.shape == result.shape for operand in operands):
        if all(operand.contiguous for operand in operands):
            return layout_of(result)
        if all(is_in_format(operand, channels_last) for operand in operands):
            return in_format(result, channels_last)
        if all(operand.dense and operand.strides == operands[0].strides for operand in operands):
            return layout_of(result, operands[0].strides)
    return layout_of(result, packed_strides(result.shape, _order(result.shape, operands)))


def of_two_operands(result: Spec, operands: Sequence[Layout]) -> Layout:
    """As `elementwise`, where an operand that is missing is a number. PyTorch broadcasts it as a 0-d tensor."""
    if len(operands) != 1 or operands[0] is layout_of(operands[0].spec):
        return elementwise(result, operands)
    return layout_of(result, packed_strides(result.shape, _order(result.shape, operands)))


def channels_last_if_any(result: Spec, operands: Sequence[Layout]) -> Layout:
    """For convolution, pooling and the like."""
    if any(operand.spec.ndim == result.ndim and looks_channels_last(operand) for operand in operands):
        return layout_of(result, packed_strides(result.shape, _channels_last_order(result.ndim)))
    return layout_of(result)


def looks_channels_last(given: Layout) -> bool:
    shape, strides = given.shape, given.strides
    if len(shape) not in (4, 5) or strides[1] == 0 or 0 in shape:
        return False
    least = strides[1]
    for dim in reversed(_channels_last_order(len(shape))):
        if strides[dim] < least or (dim == 0 and least == strides[1]):
            return False
        least = strides[dim] * shape[dim]
    return True


def _order(shape: Shape, operands: Sequence[Layout]) -> list[int]:
    """Dimensions from outermost to innermost. A broadcast dimension gives no opinion, so this is an insertion sort."""
    ndim = len(shape)
    all_strides = []
    for operand in operands:
        lead = ndim - operand.spec.ndim
        own = zip(operand.shape, operand.strides, shape[lead:], strict=True)
        all_strides.append([0] * lead + [step if size == full else 0 for size, step, full in own])

    inner_first = list(reversed(range(ndim)))
    for start in range(1, ndim):
        moving = start
        for place in reversed(range(start)):
            outside = _lies_outside(shape, all_strides, inner_first[place], inner_first[moving])
            if outside:
                inner_first[place], inner_first[moving] = inner_first[moving], inner_first[place]
                moving = place
            elif outside is not None:
                break
    return inner_first[::-1]


def _lies_outside(shape: Shape, all_strides: list[list[int]], first: int, second: int) -> bool | None:
    for strides in all_strides:
        if strides[first] and strides[second]:
            if strides[first] != strides[second]:
                return strides[first] > strides[second]
            if shape[first] > shape[second]:
                return True
    return None

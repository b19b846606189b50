"""Whatever PyTorch dispatches for its own samples, forward and back, the same overload of clorch's computes."""

import collections
import contextlib
import warnings

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import clorch
from tests.oracle import assert_matches

CALLS_OF_EACH = 3
# Their results are not unique, or are not written.
INCOMPARABLE = ("empty", "eig", "svd", "_qr", "geqrf", "resize", "lstsq", "ldl_")


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = collections.defaultdict(list)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        is_wanted = len(self.calls[func]) < CALLS_OF_EACH and all(each.layout == torch.strided for each in tensors)
        given = is_wanted and tree_map(in_clorch, (args, kwargs))
        result = func(*args, **kwargs)
        if is_wanted:
            self.calls[func].append(
                (given, tree_map(lambda x: x.detach().clone() if torch.is_tensor(x) else x, result))
            )
        return result


def in_clorch(item):
    if isinstance(item, torch.Tensor):
        tensor = clorch.tensor(item.tolist(), dtype=in_clorch(item.dtype)).reshape(item.shape)
        return tensor.as_strided(item.shape, item.stride()) if item.is_contiguous() else tensor
    if isinstance(item, torch.dtype | torch.layout | torch.memory_format):
        return getattr(clorch, str(item).removeprefix("torch."))
    return str(item) if isinstance(item, torch.device) else item


def dispatched_by_pytorch():
    from torch.testing._internal.common_methods_invocations import op_db

    recording = Recording()
    for entry in (each for each in op_db if torch.float64 in each.dtypes and "strided" not in each.name):
        samples = entry.sample_inputs("cpu", torch.float64, requires_grad=entry.supports_autograd)
        for sample in list(samples)[1::3][:3]:
            # Some samples are not for the CPU, and some have no gradient.
            with contextlib.suppress(RuntimeError, AssertionError), recording, warnings.catch_warnings(action="ignore"):
                results = tree_leaves(entry(sample.input, *sample.args, **sample.kwargs))
                for result in [each for each in results if getattr(each, "requires_grad", False)][:1]:
                    if result.layout == torch.strided and not result.is_complex():
                        result.backward(torch.ones_like(result).cumsum(-1))
    return recording.calls


def is_comparable(func):
    is_random = torch.Tag.nondeterministic_seeded in func.tags
    return func.namespace == "aten" and not is_random and not any(word in func.__name__ for word in INCOMPARABLE)


@pytest.mark.long
def test_every_kernel_on_pytorchs_calls():
    compared, faults = 0, {}
    for func, calls in dispatched_by_pytorch().items():
        ours = is_comparable(func) and getattr(getattr(clorch.ops.aten, func._opname), func._overloadname)
        for (args, kwargs), expected in calls if ours and ours._kernels else ():
            try:
                assert_matches(ours(*args, **kwargs), expected, tolerance=1e-5)
                compared += 1
            except Exception as error:
                faults[str(func)] = repr(error)
    assert not faults and compared > 1000

"""What tests of `nn` share. The tables of layers are empty, since the `module_db` suite covers those."""

from __future__ import annotations

import copy
from typing import Any

import torch

from conformance.upstream.stand_in.cases import TestCase

__all__ = [
    "CriterionTest",
    "NNTestCase",
    "NewModuleTest",
    "_create_basic_net",
    "_create_scaling_case",
    "_create_scaling_models_optimizers",
    "_test_bfloat16_ops",
    "_test_module_empty_input",
    "criterion_tests",
    "loss_reference_fns",
    "module_tests",
    "new_module_tests",
]

NNTestCase = TestCase
module_tests: list[Any] = []
new_module_tests: list[Any] = []
criterion_tests: list[Any] = []


class NewModuleTest:
    """A row that a test file adds to those tables. It is skipped with them."""

    check_bfloat16 = check_half = check_complex = with_tf32 = False

    def __init__(self, **row: Any) -> None:
        self.row = row

    def get_name(self) -> str:
        return f"test_row_{self.row.get('fullname') or self.row.get('module_name')}_{id(self)}"

    def __call__(self, case: TestCase, **options: Any) -> None:
        case.skipTest("The module_db suite covers tables of layers")

    test_cuda = __call__


CriterionTest = NewModuleTest


def _create_basic_net() -> tuple[Any, Any, Any]:
    class Layer(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layer_dummy_param = torch.nn.Parameter(torch.empty(3, 5))
            self.layer_dummy_buf = torch.nn.Buffer(torch.zeros(1, 3, 3, 7))

    class Net(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.l1 = Layer()
            self.dummy_param = torch.nn.Parameter(torch.empty(3, 5))
            self.dummy_buf = torch.nn.Buffer(torch.zeros(7, 3, 3, 1))

    net = Net()
    return Layer(), net, torch.nn.Sequential(net, net)


def _test_module_empty_input(
    case: TestCase, module: Any, inp: Any, check_size: bool = True, inference: bool = False
) -> None:
    output = module(inp if inference else inp.requires_grad_())
    if check_size:
        case.assertEqual(output.shape, inp.shape)
    if not inference:
        output.backward(torch.rand_like(output))
        for tensor in (inp, *(each for each in module.parameters() if each.requires_grad)):
            case.assertEqual(tensor.grad, torch.zeros_like(tensor))


def _create_scaling_models_optimizers(
    device: Any = "cpu", optimizer_ctor: Any = torch.optim.SGD, optimizer_kwargs: Any = None
) -> tuple[Any, ...]:
    """Two equal models, and an optimizer for each."""
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)).to(device)
    models, options = (model, copy.deepcopy(model)), {"lr": 1.0} | (optimizer_kwargs or {})
    return *models, *(optimizer_ctor(each.parameters(), **options) for each in models)


def _create_scaling_case(device: Any = "cpu", dtype: Any = torch.float32, **optimizer: Any) -> tuple[Any, ...]:
    """Those, four batches, a loss, and the step at which a test spoils the gradient."""
    batches = [tuple(torch.randn(2, 8, 8, dtype=dtype, device=device)) for _ in range(4)]
    return *_create_scaling_models_optimizers(device, **optimizer), batches, torch.nn.MSELoss(), 2


def _test_bfloat16_ops(
    case: TestCase, op: Any, device: Any, inp_dims: Any = (), prec: float = 1e-2, scale_factor: float = 1.0
) -> None:
    """From numbers that bfloat16 holds, it gives nearly float32's result and gradient."""
    data, weights = (torch.randn(inp_dims) * scale_factor).bfloat16(), torch.randn(inp_dims).bfloat16()
    found = []
    for dtype in (torch.float32, torch.bfloat16):
        input = data.to(device, dtype, copy=True).requires_grad_()
        output = op.to(dtype)(input)
        output.backward(weights.to(device, dtype))
        found.append((output, input.grad))
    case.assertEqual(found[0], found[1], atol=prec, rtol=prec, exact_dtype=False)


def _reduced(losses: Any, reduction: str) -> Any:
    return losses if reduction == "none" else getattr(losses, reduction)()


def _cosine_embedding(first: Any, second: Any, target: Any, margin: float = 0.0, reduction: str = "mean") -> Any:
    cosine = (first * second).sum(-1) / (first.norm(dim=-1) * second.norm(dim=-1))
    return _reduced(torch.where(target == 1, 1 - cosine, (cosine - margin).relu()), reduction)


def _margin_ranking(first: Any, second: Any, target: Any, margin: float = 0.0, reduction: str = "mean") -> Any:
    return _reduced((margin + target * (second - first)).relu(), reduction)


def _triplet_margin(anchor: Any, positive: Any, negative: Any, swap: bool = False, reduction: str = "mean") -> Any:
    pairs = ((anchor, positive), (anchor, negative), (positive, negative))
    near, far, between = ((first - second + 1e-6).norm(dim=-1) for first, second in pairs)
    return _reduced((1 + near - (far.minimum(between) if swap else far)).relu(), reduction)


def _cross_entropy(logits: Any, probabilities: Any, weight: Any = None, reduction: str = "mean") -> Any:
    terms = (probabilities * (logits.logsumexp(1, keepdim=True) - logits)).movedim(1, -1)
    return _reduced((terms if weight is None else terms * weight).sum(-1), reduction)


loss_reference_fns = {
    "CosineEmbeddingLoss": _cosine_embedding,
    "CrossEntropyLoss": _cross_entropy,
    "MarginRankingLoss": _margin_ranking,
    "TripletMarginLoss": _triplet_margin,
}

"""What a rank of two sees of each style, on PyTorch and on clorch. The numbers are small and whole."""

import copy
import warnings

import torch
from torch import nn
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    PrepareModuleInput,
    PrepareModuleInputOutput,
    PrepareModuleOutput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

ROWS, WHOLE = Shard(0), Replicate()
GATHERS = {"input_layouts": ROWS, "desired_input_layouts": WHOLE}
SCATTERS = {"output_layouts": Partial(), "desired_output_layouts": ROWS}
KEYWORDS = {"input_kwarg_layouts": {"a": ROWS}, "desired_input_kwarg_layouts": {"a": WHOLE}}


class Echo(nn.Module):
    def forward(self, *inputs, **keywords):
        outputs = (*inputs, *keywords.values())
        return outputs[0] if len(outputs) == 1 else outputs


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.arange(4.0))

    def forward(self, x):
        return x * self.weight


class Marking(ParallelStyle):
    def _apply(self, module, device_mesh):
        module.mark = self.src_data_rank, device_mesh.shape
        return module


def seen(value):
    if isinstance(value, tuple | list):
        return [*map(seen, value)]
    if isinstance(value, DTensor):
        layouts = [each.dim % value.ndim if each.is_shard() else str(each) for each in value.placements]
        return list(value.shape), layouts, value.to_local().tolist()
    return value.tolist() if isinstance(value, torch.Tensor) else value


def numbers(*shape, start=0):
    return (torch.arange(torch.Size(shape).numel()).view(shape) + start) % 7


def layers(mesh):
    """Each rank starts with weights of its own, and the last style's output is divided unevenly."""
    rank, tokens = mesh.get_local_rank(), numbers(2, 2) + 1
    cases = {
        "column": (nn.Linear(4, 6), ColwiseParallel(), numbers(2, 4)),
        "column of rows": (nn.Linear(4, 5), ColwiseParallel(input_layouts=ROWS, output_layouts=WHOLE), None),
        "row": (nn.Linear(8, 3), RowwiseParallel(), None),
        "row to rows": (nn.Linear(4, 3), RowwiseParallel(input_layouts=WHOLE, output_layouts=ROWS), numbers(2, 4)),
        "table by column": (nn.Embedding(5, 4), ColwiseParallel(), tokens),
        "table by row": (nn.Embedding(5, 4), RowwiseParallel(input_layouts=WHOLE, use_local_output=False), tokens),
        "dtensor": (nn.Linear(4, 5), ColwiseParallel(use_local_output=False), numbers(2, 4)),
    }
    found = {}
    for index, (name, (layer, style, x)) in enumerate(cases.items()):
        for parameter in layer.parameters():
            parameter.data = numbers(*parameter.shape, start=rank).float()
        x = numbers(2, 4, start=rank) if x is None else x
        x = x.float().requires_grad_() if isinstance(layer, nn.Linear) else x
        parallelize_module(layer, mesh, style, src_data_rank=[0, 1][index % 2])
        output = copy.deepcopy(layer)(x), layer(x)
        (output[1].full_tensor() if isinstance(output[1], DTensor) else output[1]).square().sum().backward()
        grads = [parameter.grad.full_tensor() for parameter in layer.parameters()]
        found[name] = seen([output, x.grad, list(layer.parameters()), grads])
    return found


def sequences(mesh):
    x = numbers(1, 2, 4, start=mesh.get_local_rank()).float()
    scale = parallelize_module(Scale(), mesh, SequenceParallel())
    scale(x).to_local().sum().backward()
    other = parallelize_module(Scale(), mesh, SequenceParallel(sequence_dim=0, use_local_output=True))
    whole = distribute_tensor(numbers(2, 2, 4).float(), mesh, [WHOLE])
    return seen([scale(x), scale(whole), other(whole), scale.weight, scale.weight.grad.full_tensor()])


def boundaries(mesh):
    x = numbers(2, 2, start=mesh.get_local_rank()).float()

    def echo(style):
        return parallelize_module(Echo(), mesh, style)

    several = PrepareModuleInput(input_layouts=(ROWS, None, ROWS), desired_input_layouts=(Shard(1), None, None))
    pair = PrepareModuleOutput(
        output_layouts=(ROWS, None), desired_output_layouts=(WHOLE, None), use_local_output=False
    )
    return seen(
        [
            echo(PrepareModuleInput())(x, 1),
            echo(PrepareModuleInput(**GATHERS, use_local_output=True))(x),
            echo(several)(x, "text", x),
            echo(PrepareModuleInput(**KEYWORDS))(x, b=x, a=x),
            echo(PrepareModuleInput(**GATHERS, **KEYWORDS))(x),
            echo(PrepareModuleOutput(**SCATTERS))(x),
            echo(pair)(x, None),
            echo(PrepareModuleInputOutput(**GATHERS, **SCATTERS, use_local_input=True))(x),
        ]
    )


def plans(mesh):
    model = nn.ModuleDict({name: nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)) for name in ("a1", "a2", "b")})
    model["b"].requires_grad_(False)
    model["a2"][0].weight.data.fill_(mesh.get_local_rank())
    plan = {"a?.0": ColwiseParallel(), "b": {"1": RowwiseParallel()}, "b.": Marking(), "c.0": Marking(), "a1": None}
    plan["a1.1"] = Marking()
    with warnings.catch_warnings(record=True) as caught, mesh:
        warnings.simplefilter("always")
        assert parallelize_module(model, parallelize_plan=plan, src_data_rank=None) is model
    return {
        "parameters": {
            name: (isinstance(each, DTensor) and seen(each)[1], isinstance(each, nn.Parameter), each.requires_grad)
            for name, each in model.named_parameters()
        },
        "own data": seen(model["a2"][0].weight),
        "marks": [model["a1"][1].mark, model["b"].mark[1]],
        "warnings": [each.category for each in caught],
    }


def printed(mesh):
    styles = [ColwiseParallel(), RowwiseParallel(input_layouts=ROWS), SequenceParallel(sequence_dim=2)]
    styles += [PrepareModuleInput(), PrepareModuleInput(**GATHERS, **KEYWORDS), PrepareModuleOutput(**SCATTERS)]
    return [*map(repr, styles), repr(PrepareModuleInputOutput(**GATHERS, **SCATTERS))]


def refusals(mesh):
    x = torch.ones(2, 2)

    def applied(plan, module=None):
        return parallelize_module(module or nn.Linear(2, 2), mesh, plan)

    grid = torch.distributed.init_device_mesh("cpu", (1, 2))
    attempts = {
        "one dimension": lambda: parallelize_module(nn.Linear(2, 2), grid, ColwiseParallel()),
        "mesh": lambda: parallelize_module(nn.Linear(2, 2), None, ColwiseParallel()),
        "not a list": lambda: applied([ColwiseParallel()]),
        "not a ReLU": lambda: applied(RowwiseParallel(), nn.ReLU()),
        "once": lambda: applied(RowwiseParallel(), applied(ColwiseParallel())),
        "by position": lambda: applied(ColwiseParallel())(input=x),
        "must be a tensor": lambda: applied(SequenceParallel(), Scale())(3),
        "desired_input_layouts needs": lambda: PrepareModuleInput(input_layouts=ROWS),
        "desired_input_kwarg_layouts needs": lambda: PrepareModuleInput(input_kwarg_layouts={"a": ROWS}),
        "desired_output_layouts needs": lambda: PrepareModuleOutput(**SCATTERS | {"output_layouts": (ROWS, ROWS)}),
        "2 positional inputs": lambda: applied(PrepareModuleInput(**GATHERS), Echo())(x, x),
        "2 positional outputs": lambda: applied(PrepareModuleOutput(**SCATTERS), Echo())(x, x),
        "Only a tensor": lambda: applied(PrepareModuleInput(**GATHERS), Echo())(None),
        "abstract": ParallelStyle,
    }
    found = {}
    for words, attempt in attempts.items():
        try:
            attempt()
            found[words] = None
        except Exception as error:
            found[words] = type(error).__name__, str(error)
    return found


OBSERVATIONS = {each.__name__: each for each in (layers, sequences, boundaries, plans, printed, refusals)}

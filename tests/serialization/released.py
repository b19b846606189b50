"""What a release's fixture holds. To write one, run this file with that release on the path, and the archive's name."""

import importlib
import inspect
import io
import lzma
import pickle
import pkgutil
import sys
import tarfile
import warnings

import clorch
from clorch import distributions, nn, optim
from clorch.utils import _pytree, data

PRIVATE_IN_PYTORCH = {"_C", "_VF", "_dynamo", "_pytree", "_utils", "_tensor"}


def named(path):
    return pkgutil.resolve_name(path)


def public_modules(package=clorch):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if not found.name.startswith("_") or found.name in PRIVATE_IN_PYTORCH:
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def in_pytorch(path):
    try:
        found = named(path.replace("clorch", "torch", 1))
    except (ImportError, AttributeError):
        return False
    # `torch.ops` has a namespace for any name.
    return not inspect.ismodule(found) and getattr(found, "__module__", None) != "typing"


def names_in(module):
    """With those that load on first use, which `dir` may leave out."""
    fallback = vars(module).get("__getattr__")
    lazy = inspect.getclosurevars(fallback).nonlocals.get("lazy") if fallback else None
    return sorted({*dir(module), *(lazy or ())})


def is_offered(module, name, value):
    """Whether this is more than a helper that the module happens to import."""
    own = str(getattr(value, "__module__", "")).startswith((module.__name__, "clorch._ops"))
    return (not name.startswith("_") and (own or module is clorch)) or in_pytorch(f"{module.__name__}:{name}")


def public_objects():
    for module in public_modules():
        for name in names_in(module):
            value = getattr(module, name, None)
            if not inspect.ismodule(value) and is_offered(module, name, value):
                yield f"{module.__name__}:{name}", value
                yield from members(f"{module.__name__}:{name}", value) if isinstance(value, type) else ()


def members(path, kind):
    """Those that a pickle looks for in another module than their class."""
    for name in vars(kind):
        member = getattr(kind, name, None)
        is_public = not name.startswith("_") or (path.startswith("clorch:") and in_pytorch(f"{path}.{name}"))
        if is_public and getattr(member, "__module__", None) != kind.__module__:
            yield f"{path}.{name}", member


def references():
    """Each public object that is pickled by name, under its own name if it has several."""
    found = {}
    for path, value in sorted(public_objects(), key=lambda pair: not pair[0].endswith(own_names(pair[1]))):
        try:
            pickled = pickle.dumps(value)
            if b"clorch" in pickled and pickle.loads(pickled) is value:
                found.setdefault(id(value), (path, value))
        except (pickle.PicklingError, AttributeError, TypeError, RuntimeError):
            continue
    return dict(sorted(found.values(), key=lambda pair: pair[0]))


def own_names(value):
    return tuple(f"{separator}{getattr(value, '__name__', '')}" for separator in ":.")


def pair():
    return clorch.tensor([0.3, 0.7])


def stepped(kind):
    layer = nn.Linear(2, 2, bias=False)
    optimizer = kind(layer.parameters())
    layer(pair()).sum().backward()
    if kind is not optim.SparseAdam:
        optimizer.step(lambda: 0.0)
    return optimizer


# The required arguments that cannot be 2.
ARGUMENTS = {
    "optimizer": lambda: optim.SGD(nn.Linear(2, 2).parameters(), lr=0.1, momentum=0.9),
    "encoder_layer": lambda: nn.TransformerEncoderLayer(2, 1, 2),
    "decoder_layer": lambda: nn.TransformerDecoderLayer(2, 1, 2),
    "base_distribution": lambda: distributions.Normal(pair(), pair()),
    "dataset": lambda: data.TensorDataset(clorch.ones(4, 2)),
    "module": lambda: nn.Linear(2, 2),
    "model": lambda: nn.Linear(2, 2),
    "lambd": lambda: clorch.tanh,
    "lr_lambda": lambda: abs,
    "kernel_size": lambda: 3,
    "reinterpreted_batch_ndims": lambda: 1,
    "low": lambda: clorch.zeros(2),
    "transforms": list,
    **dict.fromkeys(["mean", "std", "weights"], lambda: [0.5]),
    **dict.fromkeys(["milestones", "indices", "data_source"], lambda: [1]),
    **dict.fromkeys(["p", "gamma", "base_lr", "max_lr"], lambda: 0.5),
}
FAMILIES = "nn optim optim.lr_scheduler distributions vision.transforms vision.transforms.v2 utils.data"


def built(kind):
    """An instance, or None if the class needs more than `ARGUMENTS` knows."""
    usual = pair if issubclass(kind, distributions.Distribution) else lambda: 2
    required = [
        name
        for name, each in inspect.signature(kind).parameters.items()
        if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
    ]
    small = {"dim_feedforward": 2}
    for extra in (small, {}, {"probs": pair()}, {"covariance_matrix": clorch.eye(2)}, {"total_steps": 5}):
        try:
            if issubclass(kind, optim.Optimizer):
                return stepped(kind)
            return kind(**{name: ARGUMENTS.get(name, usual)() for name in required}, **extra)
        except (TypeError, ValueError, RuntimeError, AttributeError, IndexError, AssertionError):
            continue
    return None


def instances():
    """An object of nearly every class in `FAMILIES`, and other things that scripts keep."""
    kinds = {
        f"{family}.{name}": kind
        for family in FAMILIES.split()
        for name, kind in inspect.getmembers(named(f"clorch.{family}"), inspect.isclass)
        if kind.__module__.startswith("clorch") and not name.startswith("_") and kind is not nn.Transformer
    }
    found = {name: each for name, kind in kinds.items() if (each := built(kind)) is not None}
    hooked = nn.Linear(2, 2)
    hooked.handle = hooked.register_forward_hook(print)
    return found | {
        "hooked": hooked,
        "event": clorch.Event(),
        "explanation": clorch.explain(),
        "stream": clorch.Stream(),
        "scaler": clorch.GradScaler("cpu"),
        "constants": [clorch.Size([2]), clorch.__version__, clorch.finfo(), clorch.iinfo(clorch.int8)],
        "storages": [pair().storage(), pair().untyped_storage()],
        "result": pair().max(0),
        "method": pair().add,
        "paths": _pytree.tree_flatten_with_path({"a": [1]}),
        "weight norm": nn.utils.weight_norm(nn.Linear(2, 2)),
        "compiled": clorch.compile(nn.Linear(2, 2)),
        "samples": clorch.datasets.Samples(clorch.ones(2, 2), pair()),
    }


def training():
    clorch.manual_seed(0)
    model = nn.Transformer(4, 2, 1, 1, 4, dropout=0.0, activation="gelu")
    model.act = clorch.tanh
    optimizer = optim.AdamW(model.parameters())
    state = model, optimizer, optim.lr_scheduler.StepLR(optimizer, 1, 0.5), clorch.Generator().manual_seed(1)
    train(*state)
    return state


def train(model, optimizer, scheduler, generator):
    losses = []
    for _ in range(2):
        batch = clorch.randn(3, 1, 4, generator=generator)
        loss = (model.act(model(batch, batch)) - batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
    return losses


def write(path):
    state = training()
    losses = train(*pickle.loads(pickle.dumps(state)))
    contents = {
        "references": references(),
        "instances": instances(),
        "training": (state, losses),
        "version": clorch.__version__,
    }
    with tarfile.open(path, "w:xz", preset=9 | lzma.PRESET_EXTREME) as archive:
        for name, content in contents.items():
            clorch.save(content, saved := io.BytesIO())
            for suffix, written in (("pt", saved.getvalue()), ("pkl", pickle.dumps(content))):
                member = tarfile.TarInfo(f"{name}.{suffix}")
                member.size = len(written)
                archive.addfile(member, io.BytesIO(written))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write(sys.argv[1])

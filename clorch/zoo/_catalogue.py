"""The named models, and how each is built and given its weights."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.comparison import equal
from clorch._operators.inspection import get_default_device
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.record.segment import synchronize
from clorch.llm import Llama, LlamaConfig
from clorch.llm._settings import require_sizes
from clorch.nn.modules.utils import Dtype
from clorch.vision.models import resnet, vgg
from clorch.zoo import _formats as formats
from clorch.zoo._bert import Bert, BertClassifier, BertConfig
from clorch.zoo._formats import Settings, Tensors
from clorch.zoo._gpt2 import GPT2, GPT2Config
from clorch.zoo._mlp import MLP
from clorch.zoo._repository import Location, Repository, from_extra

_MOST_LAYERS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Entry:
    build: Callable[..., nn.Module]
    # The settings of a model with random weights. A checkpoint's config.json replaces them all.
    sizes: Settings = dataclasses.field(default_factory=dict)
    read_settings: Callable[[Settings], Settings]
    rename: Callable[[Tensors, nn.Module], Tensors] = lambda tensors, model: tensors
    # The linear layer that `num_classes` sizes, and that size where nothing says otherwise.
    head: str | None = None
    num_classes: int | None = None
    # The default repositories on the hub.
    weights: str | None = None
    tokenizer: str | None = None


def _imagenet(name: str, tag: str, **fields: Any) -> _Entry:
    read_settings = partial(formats.timm_settings, name)
    return _Entry(read_settings=read_settings, num_classes=1000, weights=f"timm/{name}.{tag}", **fields)


def _resnet(name: str, block: Any, layers: Sequence[int]) -> _Entry:
    return _imagenet(name, "a1_in1k", build=partial(resnet.ResNet, block=block, layers=layers), head="fc")


def _vgg(name: str, letter: str) -> _Entry:
    def build(cfg: Sequence[int | str] = vgg.cfgs[letter], batch_norm: bool = False, **options: Any) -> nn.Module:
        return vgg.VGG(vgg.make_layers(cfg, batch_norm), **options)

    return _imagenet(name, "tv_in1k", build=build, rename=formats.vgg_tensors, head="classifier.6")


def _bert(num_classes: int | None = None, **settings: Any) -> nn.Module:
    config = BertConfig(**settings)
    return Bert(config) if num_classes is None else BertClassifier(config, num_classes)


_ENTRIES = {
    "bert_tiny": _Entry(
        build=_bert,
        sizes={"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 2},
        read_settings=formats.bert_settings,
        rename=formats.bert_tensors,
        head="classifier",
        weights="google/bert_uncased_L-2_H-128_A-2",
        tokenizer="google-bert/bert-base-uncased",  # It has the same vocabulary, and a tokenizer.json.
    ),
    "gpt2_small": _Entry(
        build=lambda **settings: GPT2(GPT2Config(**settings)),
        read_settings=formats.gpt2_settings,
        rename=formats.gpt2_tensors,
        weights="openai-community/gpt2",
        tokenizer="openai-community/gpt2",
    ),
    "llama_small": _Entry(
        build=lambda **settings: Llama(LlamaConfig(**settings)),
        sizes={
            "vocab_size": 49152,
            "hidden_size": 576,
            "intermediate_size": 1536,
            "num_hidden_layers": 30,
            "num_attention_heads": 9,
            "num_key_value_heads": 3,
            "max_position_embeddings": 8192,
            "rms_norm_eps": 1e-5,
            "rope_theta": 100000.0,
            "tie_word_embeddings": True,
        },
        read_settings=formats.llama_settings,
        rename=formats.llama_tensors,
        weights="HuggingFaceTB/SmolLM2-135M-Instruct",
        tokenizer="HuggingFaceTB/SmolLM2-135M-Instruct",
    ),
    "mlp_mnist": _Entry(build=MLP, read_settings=formats.mlp_settings, head="head", num_classes=10),
    "resnet18": _resnet("resnet18", resnet.BasicBlock, (2, 2, 2, 2)),
    "resnet34": _resnet("resnet34", resnet.BasicBlock, (3, 4, 6, 3)),
    "resnet50": _resnet("resnet50", resnet.Bottleneck, (3, 4, 6, 3)),
    "vgg11": _vgg("vgg11", "A"),
    "vgg16": _vgg("vgg16", "D"),
}


def names() -> list[str]:
    """The names that `create` takes."""
    return sorted(_ENTRIES)


def create(
    name: str,
    num_classes: int | None = None,
    pretrained: bool | Location | None = False,
    *,
    dtype: Dtype = None,
    **overrides: Any,
) -> nn.Module:
    """A model on the default device. `overrides` are arguments of its class, or fields of its config.

    `pretrained` is True for the model's usual weights, the name of a hub repository, or a folder. The sizes then come
    from its config.json and the model is in evaluation mode. If `num_classes` is not the checkpoint's, the last layer
    is new.
    """
    if name not in _ENTRIES:
        raise ValueError(f"Unknown model {name!r}. The zoo has {', '.join(names())}")
    entry = _ENTRIES[name]
    if dtype is not None and not (isinstance(dtype, dtypes.dtype) and dtype.is_floating_point):
        raise TypeError(f"dtype has to be floating point, not {dtype}")
    if num_classes is not None:
        if entry.head is None:
            raise ValueError(f"{name} predicts tokens, so it has no num_classes. Its outputs are set by vocab_size")
        require_sizes(num_classes=num_classes)
        overrides["num_classes"] = num_classes
    if pretrained is False or pretrained is None:
        return entry.build(**entry.sizes | overrides).to(dtype=dtype)
    if not isinstance(pretrained, bool | str | os.PathLike):
        raise TypeError(f"pretrained must be a bool, a hub name or a folder, not {type(pretrained).__name__}")
    location = entry.weights if isinstance(pretrained, bool) else pretrained
    if location is None:
        raise ValueError(f"{name} has no default weights. Pass a hub name or a folder as pretrained")
    return _pretrained(entry, Repository(location), overrides, dtype or dtypes.get_default_dtype())


def tokenizer(name: Location) -> Any:
    """The `tokenizers.Tokenizer` of a model in the zoo, a hub repository or a folder, from its tokenizer.json."""
    location = _ENTRIES[name].tokenizer if isinstance(name, str) and name in _ENTRIES else name
    if location is None:
        raise ValueError(f"{name} does not read text, so it has no tokenizer")
    tokenizers = from_extra("tokenizers")
    path = Repository(location).file("tokenizer.json")
    try:
        return tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing more specific.
        raise ValueError(f"{path} is not a valid tokenizer: {error}") from None


def _pretrained(entry: _Entry, repository: Repository, overrides: Settings, dtype: dtypes.dtype) -> nn.Module:
    settings = entry.read_settings(repository.config())
    depths = [settings.get("num_hidden_layers"), *(len(each) for each in settings.values() if isinstance(each, list))]
    if any(isinstance(depth, int) and depth > _MOST_LAYERS for depth in depths):
        raise ValueError(f"The config.json of {repository.name} asks for more than the limit of {_MOST_LAYERS} layers")
    with devices.device("meta"):
        model = entry.build(**settings | overrides)
    tensors = entry.rename(repository.tensors(), model)
    saved_classes = settings.get("num_classes", entry.num_classes)
    if entry.head is not None and overrides.get("num_classes", saved_classes) != saved_classes:
        head = model.get_submodule(entry.head)
        tensors |= nn.Linear(head.in_features, head.out_features).state_dict(prefix=f"{entry.head}.")
    _adopt(model, tensors, dtype)
    return model.to(get_default_device()).eval()


def _adopt(model: nn.Module, tensors: Tensors, dtype: dtypes.dtype) -> None:
    """Make `tensors` the model's own, so that they are not copied. Parameters that are tied stay so."""
    for key, tensor in tensors.items():
        tensors[key] = tensor.to(dtype) if tensor.is_floating_point() else tensor
    aliases: dict[Tensor, list[str]] = {}
    for key, parameter in model.named_parameters(remove_duplicate=False):
        aliases.setdefault(parameter, []).append(key)
    for keys in aliases.values():
        saved = [tensors[key] for key in keys if key in tensors]
        if len(keys) > 1 and saved:
            if not all(equal(saved[0], other) for other in saved[1:]):
                raise RuntimeError(f"{' and '.join(keys)} differ in the checkpoint. Pass tie_word_embeddings=False")
            tensors |= dict.fromkeys(keys, nn.Parameter(saved[0]))
    model.load_state_dict(tensors, assign=True)
    synchronize()  # Pending conversions would otherwise keep the originals, and join the first step's program.

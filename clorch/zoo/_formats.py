"""How published checkpoints describe each kind of model: the settings in config.json, and the names of the tensors."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.llm import Llama3Scaling
from clorch.vision.models._weights import with_torchvision_names
from clorch.zoo._bert import BertClassifier

Settings = dict[str, Any]
Tensors = dict[str, Tensor]

_TRANSFORMER_SIZES = "vocab_size hidden_size num_hidden_layers num_attention_heads max_position_embeddings"
_BERT_CLASSIFIER = "BertForSequenceClassification"


def _require(config: Settings, **implemented: tuple[Any, ...]) -> None:
    """Refuse a setting that is present with any other value."""
    for key, values in {"quantization_config": (None,), "auto_map": (None,), **implemented}.items():
        if key in config and config[key] not in values:
            raise NotImplementedError(
                f"config.json has {key}={config[key]!r}, but this model needs {' or '.join(map(repr, values))}"
            )


def _require_architecture(config: Settings, *implemented: str) -> None:
    """Checkpoints for other tasks may have the very same keys."""
    for architecture in config.get("architectures") or ():
        _require({"architectures": architecture}, architectures=implemented)


def _picked(config: Settings, required: str, optional: str = "", **renamed: str) -> Settings:
    """The settings with these names. `renamed` gives the key in config.json of those that we name differently."""
    missing = [key for name in required.split() if (key := renamed.get(name, name)) not in config]
    if missing:
        raise ValueError(f"config.json lacks {', '.join(missing)}")
    keys = {name: name for name in f"{required} {optional}".split()} | renamed
    return {name: config[key] for name, key in keys.items() if key in config}


def _without(tensors: Tensors, pattern: str) -> Tensors:
    return {key: tensor for key, tensor in tensors.items() if not re.search(pattern, key)}


def _with_prefix(tensors: Tensors, prefix: str) -> Tensors:
    """A checkpoint of the backbone alone lacks the prefix that it has within a model."""
    if any(key.startswith(prefix) for key in tensors):
        return tensors
    return {prefix + key: tensor for key, tensor in tensors.items()}


def mlp_settings(config: Settings) -> Settings:
    known = "in_features hidden_sizes num_classes dropout"
    if unknown := sorted(set(config) - set(known.split())):
        raise NotImplementedError(f"config.json has {', '.join(unknown)}, which an MLP does not take")
    return _picked(config, "", known)


def timm_settings(architecture: str, config: Settings) -> Settings:
    _require(
        config,
        architecture=(architecture,),
        model_type=(None, "timm_wrapper"),
        model_args=(None, {}),
        global_pool=("avg",),
    )
    return _picked(config, "", "num_classes")


def vgg_tensors(tensors: Tensors, model: nn.Module) -> Tensors:
    return with_torchvision_names(tensors)


def gpt2_settings(config: Settings) -> Settings:
    _require(
        config,
        model_type=("gpt2",),
        activation_function=("gelu_new", "gelu_pytorch_tanh"),
        scale_attn_weights=(True,),
        scale_attn_by_inverse_layer_idx=(False,),
        add_cross_attention=(False,),
        pruned_heads=({},),
    )
    _require_architecture(config, "GPT2LMHeadModel", "GPT2Model")
    return _picked(
        config,
        _TRANSFORMER_SIZES,
        "tie_word_embeddings initializer_range",
        hidden_size="n_embd",
        intermediate_size="n_inner",
        num_hidden_layers="n_layer",
        num_attention_heads="n_head",
        max_position_embeddings="n_positions",
        layer_norm_eps="layer_norm_epsilon",
        embedding_dropout="embd_pdrop",
        hidden_dropout="resid_pdrop",
        attention_dropout="attn_pdrop",
    )


def gpt2_tensors(tensors: Tensors, model: nn.Module) -> Tensors:
    """Older checkpoints hold each layer's causal mask."""
    return _with_prefix(_without(tensors, r"\.attn\.(masked_)?bias$"), "transformer.")


def bert_settings(config: Settings) -> Settings:
    _require(
        config,
        model_type=("bert",),
        hidden_act=("gelu",),
        position_embedding_type=("absolute",),
        is_decoder=(False,),
        add_cross_attention=(False,),
        pruned_heads=({},),
    )
    _require_architecture(config, "BertModel", "BertForMaskedLM", "BertForPreTraining", _BERT_CLASSIFIER)
    settings = _picked(
        config,
        f"{_TRANSFORMER_SIZES} intermediate_size",
        "type_vocab_size pad_token_id layer_norm_eps classifier_dropout initializer_range",
        hidden_dropout="hidden_dropout_prob",
        attention_dropout="attention_probs_dropout_prob",
    )
    if _BERT_CLASSIFIER in (config.get("architectures") or ()):
        settings["num_classes"] = len(config.get("id2label") or ()) or config.get("num_labels", 2)
    return settings


def bert_tensors(tensors: Tensors, model: nn.Module) -> Tensors:
    """The heads for pretraining are left out, and older checkpoints have other names for a norm's parameters."""
    tensors = _with_prefix(_without(tensors, r"^cls\.|embeddings\.position_ids$"), "bert.")
    if not model.config.add_pooling_layer:
        tensors = _without(tensors, r"^bert\.pooler\.")
    renamed = {}
    for key, tensor in tensors.items():
        key = key.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
        renamed[key if isinstance(model, BertClassifier) else key.removeprefix("bert.")] = tensor
    return renamed


def llama_settings(config: Settings) -> Settings:
    _require(config, model_type=("llama",), hidden_act=("silu",), rope_interleaved=(False,), sliding_window=(None,))
    _require_architecture(config, "LlamaForCausalLM", "LlamaModel")
    # The rotary settings are at the top level and under rope_scaling, or in newer files all under rope_parameters.
    rope = _picked(config, "", "rope_theta partial_rotary_factor")
    rope |= config.get("rope_scaling") or config.get("rope_parameters") or {}
    rope.setdefault("rope_type", rope.get("type", "default"))
    _require(rope, rope_type=("default", "llama3"), partial_rotary_factor=(1, None))
    settings = _picked(
        config,
        f"{_TRANSFORMER_SIZES} intermediate_size",
        "num_key_value_heads head_dim rms_norm_eps tie_word_embeddings attention_bias mlp_bias attention_dropout "
        "initializer_range",
    )
    if rope["rope_type"] == "llama3":
        fields = " ".join(field.name for field in dataclasses.fields(Llama3Scaling))
        settings["rope_scaling"] = Llama3Scaling(**_picked(rope, fields))
    return settings | _picked(rope, "", "rope_theta")


def llama_tensors(tensors: Tensors, model: nn.Module) -> Tensors:
    """Older checkpoints hold the rotary frequencies, which follow from the config."""
    return _with_prefix(_without(tensors, r"rotary_emb\.inv_freq$"), "model.")

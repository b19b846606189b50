"""Applies the tests that transformers has for every model to small models of ten families."""

import sys
import types
import unittest

import torch
import transformers

# The source distribution lacks these two suites, which the common tests import only to inherit from.
for suite, mixin in {
    "exporters.test_export": "ExportTesterMixin",
    "generation.test_utils": "GenerationTesterMixin",
}.items():
    absent = sys.modules[f"tests.{suite}"] = types.ModuleType(suite)
    setattr(absent, mixin, type(mixin, (), {}))

from tests import test_modeling_common as common  # noqa: E402

BATCH, LENGTH, WORDS = 3, 7, 99
LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = LAYERS | {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"intermediate_size": 36, "num_key_value_heads": 1, "max_position_embeddings": 64}
TWO_STACKS = {"decoder_layers": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}


def text():
    tokens = torch.randint(3, WORDS, (BATCH, LENGTH))
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}


def text_pair():
    return text() | {f"decoder_{name}": value for name, value in text().items()}


def pictures():
    return {"pixel_values": torch.rand(BATCH, 3, 16, 16)}


def sounds():
    return {"input_values": torch.rand(BATCH, 64)}


class Description(types.SimpleNamespace):
    """What the common tests ask about a model: its sizes, a configuration and inputs."""

    def get_config(self):
        return self.config_class(**self.settings)

    def prepare_config_and_inputs_for_common(self):
        return self.get_config(), self.make_inputs()


def family(name, heads, make_inputs, settings, length=LENGTH, **switches):
    classes = tuple(getattr(transformers, name + head) for head in heads)
    description = Description(
        config_class=classes[0].config_class,
        settings=settings,
        make_inputs=make_inputs,
        batch_size=BATCH,
        seq_length=length,
        is_training=True,
        **(LAYERS | {"vocab_size": WORDS} | settings),
    )
    members = {"all_model_classes": classes, "model_tester": description, "__module__": __name__} | switches
    return type(f"{name}ModelTest", (common.ModelTesterMixin, unittest.TestCase), members)


CAUSAL = ["Model", "ForCausalLM"]
BertTest = family("Bert", ["Model", "ForMaskedLM", "ForSequenceClassification"], text, TEXT | {"intermediate_size": 37})
GPT2Test = family("GPT2", ["Model", "LMHeadModel"], text, TEXT | {"n_positions": 64})
LlamaTest = family("Llama", CAUSAL, text, DECODER)
MixtralTest = family("Mixtral", CAUSAL, text, DECODER | {"num_local_experts": 4, "intermediate_size": 32})
MambaTest = family("Mamba", CAUSAL, text, TEXT | {"state_size": 4}, has_attentions=False)
T5Test = family(
    "T5",
    ["Model", "ForConditionalGeneration"],
    text_pair,
    TEXT | {"num_layers": 2, "d_kv": 16, "d_ff": 37, "decoder_start_token_id": 0},
    is_encoder_decoder=True,
)
BartTest = family(
    "Bart",
    ["Model", "ForConditionalGeneration"],
    text_pair,
    TEXT | TWO_STACKS | {"max_position_embeddings": 64},
    is_encoder_decoder=True,
)
ViTTest = family(
    "ViT",
    ["Model", "ForImageClassification"],
    pictures,
    LAYERS | {"image_size": 16, "patch_size": 4, "intermediate_size": 37},
    length=17,
    test_resize_embeddings=False,
)
ResNetTest = family(
    "ResNet",
    ["Model", "ForImageClassification"],
    pictures,
    {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
    test_resize_embeddings=False,
    has_attentions=False,
)
Wav2Vec2Test = family(
    "Wav2Vec2",
    ["Model", "ForSequenceClassification"],
    sounds,
    LAYERS
    | {"intermediate_size": 20, "conv_dim": (8, 8), "conv_stride": (2, 2), "conv_kernel": (4, 4), "mask_time_length": 2}
    | {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2, "classifier_proj_size": 8},
    length=14,
    test_resize_embeddings=False,
)

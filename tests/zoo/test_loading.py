"""Loading from tiny folders in the hub's formats. Nothing here uses the network."""

import hashlib
import json
import sys

import huggingface_hub
import pytest
import safetensors.torch
import tokenizers
import torch

import clorch
from clorch import llm, zoo
from clorch.zoo import _repository
from tests.oracle import assert_matches
from tests.processes import run_python
from tests.zoo.test_models import TINY

SIZES = TINY | {"max_position_embeddings": 16}
LLAMA = SIZES | {"model_type": "llama", "num_key_value_heads": 1, "tie_word_embeddings": True}
BERT = SIZES | {"model_type": "bert", "architectures": ["BertForMaskedLM"]}
GPT2 = {"model_type": "gpt2", "vocab_size": 30, "n_embd": 8, "n_layer": 2, "n_head": 2, "n_positions": 16}
MLP = {"in_features": 4, "hidden_sizes": [3], "num_classes": 5}
LLAMA3 = {"factor": 2.0, "low_freq_factor": 1.0, "high_freq_factor": 3.0, "original_max_position_embeddings": 8}


def random_state(name, **settings):
    with clorch.device("meta"):
        state = zoo.create(name, **settings).state_dict()
    return {
        key: torch.randn(tuple(each.shape)) if each.is_floating_point() else torch.tensor(7)
        for key, each in state.items()
    }


def llama_state():
    state = random_state("llama_small", **SIZES, num_key_value_heads=1)
    del state["lm_head.weight"]
    return state


def write(folder, config, state, file="model.safetensors", shards=1):
    save = safetensors.torch.save_file if file.endswith("safetensors") else torch.save
    (folder / "config.json").write_text(json.dumps(config))
    homes = {key: f"{index % shards}-{file}" if shards > 1 else file for index, key in enumerate(state)}
    for shard in set(homes.values()):
        save({key: tensor for key, tensor in state.items() if homes[key] == shard}, folder / shard)
    if shards > 1:
        (folder / f"{file}.index.json").write_text(json.dumps({"weight_map": homes}))
    return folder


def assert_holds(model, state):
    found = model.state_dict()
    assert sorted(found) == sorted(state)
    assert_matches({key: found[key] for key in state}, state, tolerance=1e-12)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A hub on which every repository is `tmp_path`. It lists what was asked for."""
    requests = []

    def download(repository, name):
        requests.append((repository, name))
        if not (tmp_path / name).exists():
            raise huggingface_hub.errors.EntryNotFoundError(name)
        return str(tmp_path / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return requests


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("shards", [1, 3])
def test_every_format_loads_without_drawing_weights(tmp_path, file, shards):
    state = {key: tensor.bfloat16() for key, tensor in llama_state().items()}
    write(tmp_path, LLAMA, state, file, shards)
    state["lm_head.weight"] = state["model.embed_tokens.weight"]
    before = clorch.get_rng_state()
    model = zoo.create("llama_small", pretrained=tmp_path)
    assert clorch.equal(clorch.get_rng_state(), before)
    assert_holds(model, {key: tensor.float() for key, tensor in state.items()})
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert all(parameter.requires_grad and parameter.is_leaf for parameter in model.parameters())
    assert not model.training
    assert_holds(zoo.create("llama_small", pretrained=str(tmp_path), dtype=clorch.bfloat16), state)


def test_loading_imports_no_torch(tmp_path):
    write(tmp_path, LLAMA, {key: tensor.bfloat16() for key, tensor in llama_state().items()})
    script = "import sys, clorch; clorch.zoo.create('llama_small', pretrained=sys.argv[1]); print(*sys.modules)"
    assert not {"torch", "huggingface_hub"} & set(run_python("-c", script, tmp_path).stdout.split())


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_theta": 500, "rope_scaling": LLAMA3 | {"rope_type": "llama3"}},
        {"rope_parameters": LLAMA3 | {"rope_type": "llama3", "rope_theta": 500}},
    ],
)
def test_llama_config(tmp_path, rope):
    state = llama_state() | {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(2)}
    model = zoo.create("llama_small", pretrained=write(tmp_path, LLAMA | rope, state), attention_dropout=0.5)
    settings = {"num_key_value_heads": 1, "tie_word_embeddings": True, "attention_dropout": 0.5, "rope_theta": 500}
    assert model.config == llm.LlamaConfig(**SIZES, **settings, rope_scaling=llm.Llama3Scaling(**LLAMA3))


def test_gpt2_as_first_published(tmp_path):
    state = random_state("gpt2_small", **SIZES)
    saved = {key.removeprefix("transformer."): tensor for key, tensor in state.items() if key != "lm_head.weight"}
    write(tmp_path, GPT2 | {"n_inner": 12, "resid_pdrop": 0.3}, saved | {"h.0.attn.bias": torch.ones(1, 1, 16, 16)})
    model = zoo.create("gpt2_small", pretrained=tmp_path)
    assert model.config == zoo.GPT2Config(**SIZES, hidden_dropout=0.3)
    assert_holds(model, state | {"lm_head.weight": state["transformer.wte.weight"]})


def test_bert_as_first_published(tmp_path):
    state = random_state("bert_tiny", **SIZES)
    saved = {"cls.predictions.bias": torch.ones(30)}
    for key, tensor in state.items():
        saved["bert." + key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")] = tensor
    write(tmp_path, BERT, saved)
    assert_holds(zoo.create("bert_tiny", pretrained=tmp_path), state)
    classifier = zoo.create("bert_tiny", 3, tmp_path)
    assert_holds(classifier.bert, state)
    assert classifier(clorch.tensor([[1, 2]])).isfinite().tolist() == [[True] * 3]
    unpooled = zoo.create("bert_tiny", pretrained=tmp_path, add_pooling_layer=False)
    assert unpooled(clorch.tensor([[1, 2]])).pooler_output is None


@pytest.mark.parametrize(
    ("name", "config", "sizes", "head"),
    [
        ("mlp_mnist", MLP, {"in_features": 4, "hidden_sizes": [3]}, "head"),
        (
            "bert_tiny",
            BERT | {"architectures": ["BertForSequenceClassification"], "num_labels": 5},
            SIZES,
            "classifier",
        ),
    ],
)
def test_head_is_kept_only_for_the_same_number_of_classes(tmp_path, name, config, sizes, head):
    state = random_state(name, num_classes=5, **sizes)
    write(tmp_path, config, state)
    assert_holds(zoo.create(name, pretrained=tmp_path), state)
    assert_holds(zoo.create(name, 5, tmp_path), state)
    model = zoo.create(name, 2, tmp_path)
    fresh = model.get_submodule(head).state_dict(prefix=f"{head}.")
    assert all(len(tensor) == 2 and tensor.std() > 0 for tensor in fresh.values())
    assert_holds(model, state | {key: torch.tensor(tensor.tolist()) for key, tensor in fresh.items()})


def test_resnet_from_the_default_repository(tmp_path, hub):
    sizes = {"layers": [1, 1, 1, 1], "width_per_group": 2}
    state = random_state("resnet50", num_classes=5, **sizes)
    write(tmp_path, {"architecture": "resnet50", "num_classes": 5}, state)
    model = zoo.create("resnet50", 2, pretrained=True, **sizes)
    assert hub == [("timm/resnet50.a1_in1k", "config.json"), ("timm/resnet50.a1_in1k", "model.safetensors")]
    assert_matches(model.bn1.state_dict(prefix="bn1."), {key: state[key] for key in state if key.startswith("bn1.")})
    assert model.fc.weight.shape == (2, 2048)
    assert not any(tensor.is_meta for tensor in model.state_dict().values())


def test_vgg_as_timm_writes_it(tmp_path):
    layers = {
        "features.0": (512, 3, 3, 3),
        "pre_logits.fc1": (4096, 512, 7, 7),
        "pre_logits.fc2": (4096, 4096, 1, 1),
        "head.fc": (1000, 4096),
    }
    state = {}
    for index, (layer, shape) in enumerate(layers.items()):
        state[f"{layer}.weight"] = torch.zeros(1).expand(shape)  # This takes no room in the file.
        state[f"{layer}.bias"] = torch.full(shape[:1], float(index))
    write(tmp_path, {"architecture": "vgg11"}, state, "pytorch_model.bin")
    model = zoo.create("vgg11", 7, tmp_path, cfg=[512])
    assert [model.classifier[index].bias[0].item() for index in (0, 3)] == [1, 2]
    assert model.classifier[6].weight.shape == (7, 4096)


@pytest.mark.parametrize("damaged", ["config.json", "model.safetensors"])
def test_files_in_the_hubs_cache_must_have_their_hash(tmp_path, hub, damaged):
    write(tmp_path, MLP, state := random_state("mlp_mnist", **MLP))
    config, weights = ((tmp_path / name).read_bytes() for name in ("config.json", "model.safetensors"))
    hashes = {
        "config.json": hashlib.sha1(b"blob %d\0%s" % (len(config), config)).hexdigest(),
        "model.safetensors": hashlib.sha256(weights).hexdigest(),
    }
    (tmp_path / "blobs").mkdir()
    for name, published in hashes.items():
        (tmp_path / name).rename(tmp_path / "blobs" / published)
        (tmp_path / name).symlink_to(f"blobs/{published}")
    assert_holds(zoo.create("mlp_mnist", pretrained="someone/model"), state)
    changed = {"config.json": config.replace(b" ", b"\t"), "model.safetensors": weights[:-4] + bytes(4)}
    (tmp_path / damaged).write_bytes(changed[damaged])
    for location in ("someone/model", tmp_path):
        with pytest.raises(RuntimeError, match=f"{damaged} does not have its published SHA.*{hashes[damaged]}"):
            zoo.create("mlp_mnist", pretrained=location)


def test_hub_files_are_tried_in_order(tmp_path, hub):
    state = llama_state()
    write(tmp_path, LLAMA, state, "pytorch_model.bin")
    model = zoo.create("llama_small", pretrained="someone/model")
    assert_matches(model.model.norm.weight.detach(), state["model.norm.weight"])
    assert [name for _, name in hub[1:]] == ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"]


@pytest.mark.parametrize(
    ("changes", "match"),
    [
        ({"model.norm.weight": None}, r'Missing key.*"model.norm.weight"'),
        ({"model.embed_tokens.weight": None}, r'Missing key.*"model.embed_tokens.weight"'),
        ({"model.extra": torch.ones(1)}, r'Unexpected key.*"model.extra"'),
        ({"model.norm.weight": torch.ones(9)}, "size mismatch for model.norm.weight"),
        ({"lm_head.weight": torch.ones(30, 8)}, "differ in the checkpoint"),
    ],
)
def test_weights_that_do_not_fit(tmp_path, changes, match):
    state = {key: tensor for key, tensor in (llama_state() | changes).items() if tensor is not None}
    with pytest.raises(RuntimeError, match=match):
        zoo.create("llama_small", pretrained=write(tmp_path, LLAMA, state))


@pytest.mark.parametrize(
    ("name", "config", "match"),
    [
        ("llama_small", BERT, "model_type='bert', but this model needs 'llama'"),
        ("llama_small", LLAMA | {"hidden_act": "gelu"}, "hidden_act"),
        ("llama_small", LLAMA | {"rope_scaling": {"type": "linear", "factor": 2}}, "rope_type='linear'"),
        ("llama_small", LLAMA | {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("llama_small", LLAMA | {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("gpt2_small", GPT2 | {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2_small", GPT2 | {"activation_function": "relu"}, "activation_function"),
        ("bert_tiny", BERT | {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("bert_tiny", BERT | {"architectures": ["BertForTokenClassification"]}, "BertForTokenClassification"),
        ("resnet18", {"architecture": "resnet18d"}, "resnet18d"),
        ("vgg11", {"global_pool": "max"}, "global_pool"),
        ("mlp_mnist", {"activation": "tanh"}, "activation"),
    ],
)
def test_settings_that_are_not_implemented(tmp_path, name, config, match):
    with pytest.raises(NotImplementedError, match=match):
        zoo.create(name, pretrained=write(tmp_path, config, {}))


@pytest.mark.parametrize(
    ("file", "contents", "error", "match"),
    [
        ("notes.txt", "", FileNotFoundError, "Could not find model.safetensors or "),
        ("config.json", "{", ValueError, "config.json is not valid JSON"),
        ("config.json", '{"vocab_size": 30}', ValueError, "lacks n_embd, n_layer"),
        pytest.param("config.json", "[" * 100_000, ValueError, "not valid JSON", id="nested"),
        pytest.param("config.json", json.dumps(GPT2 | {"n_layer": 10**9}), ValueError, "limit of 1000", id="deep"),
        ("model.safetensors", "truncated", ValueError, "not a valid safetensors file"),
        ("model.safetensors.index.json", "{}", ValueError, "no weight_map"),
        ("model.safetensors.index.json", '{"weight_map": {"a": [1]}}', ValueError, "no weight_map"),
        ("model.safetensors.index.json", '{"weight_map": {"a": "1.safetensors"}}', FileNotFoundError, "1.safetensors"),
        ("model.safetensors.index.json", '{"weight_map": {"a": "../1.safetensors"}}', ValueError, "outside its folder"),
    ],
)
def test_broken_folder(tmp_path, file, contents, error, match):
    (write(tmp_path, GPT2, {}) / file).write_text(contents)
    with pytest.raises(error, match=match):
        zoo.create("gpt2_small", pretrained=tmp_path)


def test_path_that_is_no_folder_is_not_sent_to_the_hub(tmp_path, hub):
    for location in (tmp_path / "absent", str(tmp_path / "absent"), "./absent", ""):
        with pytest.raises(FileNotFoundError, match="neither a folder nor"):
            zoo.create("gpt2_small", pretrained=location)
    assert not hub


def test_tokenizer(tmp_path, hub):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "good": 1, "day": 2}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.save(str(tmp_path / "tokenizer.json"))
    for location in (tmp_path, "gpt2_small", "someone/model"):
        assert zoo.tokenizer(location).encode("good new day").ids == [1, 0, 2]
    assert [repository for repository, _ in hub] == ["openai-community/gpt2", "someone/model"]
    with pytest.raises(ValueError, match="no tokenizer"):
        zoo.tokenizer("resnet18")
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(ValueError, match="not a valid tokenizer"):
        zoo.tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("library", "call"),
    [
        ("huggingface_hub", lambda folder: zoo.create("gpt2_small", pretrained=True)),
        ("safetensors", lambda folder: zoo.create("llama_small", pretrained=folder)),
        ("tokenizers", zoo.tokenizer),
    ],
)
def test_missing_library_names_the_extra(tmp_path, monkeypatch, library, call):
    write(tmp_path, LLAMA, llama_state())
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=rf"{library}.*clorch\[pretrained\]"):
        call(tmp_path)


def test_every_dtype_of_a_safetensors_file_is_read(tmp_path):
    names = "float8_e4m3fn float8_e5m2 bfloat16 float16 float64 int8 int64 uint8 bool"
    state = {name: torch.arange(6).view(2, 3).to(getattr(torch, name)) for name in names.split()}
    state |= {"empty": torch.ones(0, 2), "number": torch.tensor(2.5)}
    safetensors.torch.save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    found = _repository._tensors_in(tmp_path / "model.safetensors")
    assert_matches({key: found[key] for key in state}, state)

"""Tiny models of many families, from one seed: initial weights, two training steps and generation."""

import sys

import torch
import transformers

TEXT = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = TEXT | {"num_key_value_heads": 2, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
IMAGE = {name: size for name, size in TEXT.items() if name != "vocab_size"} | {"image_size": 16, "patch_size": 8}
T5 = {"vocab_size": 64, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
WHISPER = {"vocab_size": 64, "d_model": 32, "num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 32}
WHISPER |= {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "decoder_start_token_id": 1}
WHISPER |= {"begin_suppress_tokens": None}
for side in ("encoder", "decoder"):
    WHISPER |= {f"{side}_layers": 1, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 48}


def text():
    ids = torch.randint(3, 64, (2, 9))
    return {"input_ids": ids, "attention_mask": (torch.arange(9) >= torch.tensor([[0], [3]])).long(), "labels": ids}


def images():
    return {"pixel_values": torch.randn(2, 3, 16, 16), "labels": torch.tensor([0, 1])}


def speech():
    return {"input_features": torch.randn(2, 8, 20), "labels": torch.randint(3, 64, (2, 5))}


FAMILIES = {
    "bert": ("MaskedLM", TEXT, text),
    "llama": ("CausalLM", DECODER, text),
    "gemma2": ("CausalLM", DECODER | {"head_dim": 8, "sliding_window": 4}, text),
    "mixtral": ("CausalLM", DECODER | {"num_local_experts": 4, "output_router_logits": False}, text),
    "mamba": ("CausalLM", {"vocab_size": 64, "hidden_size": 16, "num_hidden_layers": 2, "state_size": 4}, text),
    "t5": ("Seq2SeqLM", T5 | {"decoder_start_token_id": 0}, text),
    "vit": ("ImageClassification", IMAGE, images),
    "resnet": ("ImageClassification", {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}, images),
    "whisper": ("SpeechSeq2Seq", WHISPER, speech),
}


def observe(family):
    task, settings, make_batch = FAMILIES[family]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **settings)
    model = getattr(transformers, f"AutoModelFor{task}").from_config(config).train()
    seen = {"weights": {name: weight.clone() for name, weight in model.state_dict().items()}, "losses": []}
    batch, optimizer = make_batch(), torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(2):
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        seen["losses"].append(loss.item())
    seen["gradients"] = {name: weight.grad for name, weight in model.named_parameters()}
    del batch["labels"]
    if model.can_generate():
        seen["tokens"] = model.eval().generate(**batch, max_new_tokens=6, do_sample=True)
    return seen


torch.save({family: observe(family) for family in FAMILIES}, sys.argv[1])

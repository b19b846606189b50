"""Tunes a small Llama with four kinds of adapter, saves each, loads it onto a fresh model, trains on and merges."""

import json

import torch
from peft import IA3Config, LoraConfig, PeftModel, PrefixTuningConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    initializer_range=0.1,
)
LlamaForCausalLM(config).save_pretrained("base")
batches = torch.randint(3, 64, (6, 4, 10))
adapters = {
    "lora": LoraConfig(task_type="CAUSAL_LM", r=4, lora_dropout=0.1, target_modules="all-linear"),
    "dora": LoraConfig(task_type="CAUSAL_LM", r=4, use_dora=True, target_modules=["q_proj", "v_proj"]),
    "ia3": IA3Config(task_type="CAUSAL_LM"),
    "prefix": PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
}


def trainable(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def train(model, optimizer, batches):
    model.train()
    losses = []
    for tokens in batches:
        loss = model(input_ids=tokens, attention_mask=torch.ones_like(tokens), labels=tokens).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


results = {}
for name, adapter in adapters.items():
    model = get_peft_model(LlamaForCausalLM.from_pretrained("base"), adapter)
    optimizer = torch.optim.AdamW(trainable(model), lr=5e-3)
    losses = train(model, optimizer, batches[:3])
    model.save_pretrained(name)
    torch.save(optimizer.state_dict(), f"{name}/optimizer.pt")

    # peft loads a learnt prompt for inference only.
    resumable = not adapter.is_prompt_learning
    model = PeftModel.from_pretrained(LlamaForCausalLM.from_pretrained("base"), name, is_trainable=resumable)
    if resumable:
        optimizer = torch.optim.AdamW(trainable(model))
        optimizer.load_state_dict(torch.load(f"{name}/optimizer.pt"))
        losses += train(model, optimizer, batches[3:])
        model = model.merge_and_unload()
    prompt = batches[0, :2, :4]
    written = model.eval().generate(input_ids=prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=6)
    results[name] = {
        "losses": losses,
        "written": written.tolist(),
        "parameter_norm": torch.nn.utils.parameters_to_vector(model.parameters()).double().norm().item(),
    }
print(json.dumps(results))

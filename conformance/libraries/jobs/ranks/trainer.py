"""Trains a Llama with `Trainer`, resumes, and loads the saved model. The argument is its FSDP config."""

import json
import os
import sys

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments, set_seed

sharding = {"fsdp": True, "fsdp_config": json.loads(sys.argv[1])} if sys.argv[1:] else {"use_cpu": True}
size = int(os.environ.get("WORLD_SIZE", 1))
config = LlamaConfig(
    vocab_size=51,
    hidden_size=16,
    intermediate_size=24,
    num_hidden_layers=2,
    num_attention_heads=2,
    tie_word_embeddings=True,
    use_cache=False,
)
set_seed(0)
tokens = torch.randint(51, (64, 8))
data = [{"input_ids": row, "labels": row} for row in tokens]
AutoModelForCausalLM.from_config(config).save_pretrained(start := f"start-{os.environ.get('RANK')}")


def train(**resuming):
    arguments = TrainingArguments(
        "run",
        per_device_train_batch_size=8 // size,
        per_device_eval_batch_size=8 // size,
        gradient_accumulation_steps=2,
        max_steps=4,
        learning_rate=1e-2,
        weight_decay=0.1,
        max_grad_norm=0.3,
        save_steps=2,
        logging_steps=1,
        report_to="none",
        disable_tqdm=True,
        **sharding,
    )
    trainer = Trainer(AutoModelForCausalLM.from_pretrained(start), arguments, train_dataset=data)
    trainer.train(**resuming)
    steps = [[entry["loss"], entry["grad_norm"]] for entry in trainer.state.log_history if "loss" in entry]
    return trainer, {"steps": steps, "evaluation": trainer.evaluate(data[:16])["eval_loss"]}


_, first = train()
trainer, resumed = train(resume_from_checkpoint="run/checkpoint-2")
if sys.argv[1:]:
    assert type(trainer.model.model.layers[0]).__name__.startswith(("FullySharded", "FSDP"))
    trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
trainer.save_model("final")
trainer.accelerator.wait_for_everyone()
if trainer.is_world_process_zero():
    saved = AutoModelForCausalLM.from_pretrained("final")
    print(json.dumps({"first": first, "resumed": resumed, "saved": saved(tokens, labels=tokens).loss.item()}))
trainer.accelerator.end_training()

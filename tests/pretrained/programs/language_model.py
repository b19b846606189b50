"""A published language model: generation, fine-tuning, saving, pipelines, Trainer and LoRA."""

import copy
import sys
import tempfile

import peft
import torch
import transformers

NAME = "distilbert/distilgpt2"
PROMPTS = ["The capital of France is", "Once upon a time, there was a"]
TEXTS = [f"{count} green bottles were standing on the wall." for count in ("Ten", "Nine", "Eight", "Twenty-seven")]
WAYS = {
    "greedy": {},
    "sampled": {"do_sample": True, "top_p": 0.9, "temperature": 0.8, "repetition_penalty": 1.2},
    "beams": {"num_beams": 3, "no_repeat_ngram_size": 2},
    "static cache": {"cache_implementation": "static"},
}

tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, padding_side="left", pad_token="<|endoftext|>")
collate = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
samples = [tokenizer(text) for text in TEXTS]
pretrained = transformers.AutoModelForCausalLM.from_pretrained(NAME)


def generate(way):
    transformers.set_seed(0)
    prompts = tokenizer(PROMPTS, padding=True, return_tensors="pt")
    return pretrained.generate(**prompts, max_new_tokens=10, **WAYS[way])


def fine_tune(model, folder):
    transformers.set_seed(0)
    optimizer, losses = torch.optim.AdamW(model.train().parameters(), lr=1e-4), []
    for _ in range(4):
        loss = model(**collate(samples)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    model.save_pretrained(folder)
    return [*losses, transformers.AutoModelForCausalLM.from_pretrained(folder)(**collate(samples)).loss.item()]


def lora():
    transformers.set_seed(0)
    return peft.get_peft_model(copy.deepcopy(pretrained), peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))


def train(folder, resume=None):
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=3,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        logging_steps=1,
        save_steps=2,
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(copy.deepcopy(pretrained), arguments, collate, samples, samples)
    trainer.train(resume)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry], trainer.evaluate()["eval_loss"]


seen = {way: generate(way) for way in WAYS}
transformers.set_seed(0)
seen["pipeline"] = transformers.pipeline("text-generation", NAME)(PROMPTS[0], max_new_tokens=8)
with tempfile.TemporaryDirectory() as folder:
    seen["fine-tuning"] = fine_tune(copy.deepcopy(pretrained), f"{folder}/whole")
    seen["lora"] = fine_tune(lora(), f"{folder}/adapter")
    seen["trainer"] = train(folder)
    seen["resumed trainer"] = train(folder, f"{folder}/checkpoint-2")
torch.save(seen, sys.argv[1])

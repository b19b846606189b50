"""Takes a small language model through supervised tuning, with a resume, and then DPO and GRPO."""

import json

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

set_seed(0)
words = ["a", "the", "cat", "dog", "bird", "fish", "runs", "sleeps", "eats", "sings", "fast", "slowly"]
vocabulary = {word: index for index, word in enumerate(["<pad>", "<unk>", "<end>", *words])}
splitter = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
splitter.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="<pad>", unk_token="<unk>", eos_token="<end>")
config = LlamaConfig(
    vocab_size=len(vocabulary),
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    initializer_range=0.1,
    pad_token_id=0,
)
LlamaForCausalLM(config).save_pretrained("base")
common = {
    "per_device_train_batch_size": 4,
    "learning_rate": 1e-3,
    "logging_steps": 1,
    "bf16": False,
    "report_to": "none",
    "disable_tqdm": True,
    "use_cpu": True,
}


def sentences():
    return ["".join(f" {words[index]}" for index in torch.randint(0, 12, (3 + row % 3,))) for row in range(16)]


def logged(trainer, *names):
    return {name: [float(entry[name]) for entry in trainer.state.log_history if name in entry] for name in names}


def mentions_of_animals(completions, **_):
    return [float(sum(word in words[2:6] for word in completion.split())) for completion in completions]


prompts, chosen, rejected = sentences(), sentences(), sentences()
examples = Dataset.from_dict({"prompt": prompts, "completion": chosen})
for checkpoint in (None, "sft/checkpoint-3"):
    arguments = SFTConfig("sft", max_steps=6, save_steps=3, **common)
    sft = SFTTrainer("base", arguments, train_dataset=examples, processing_class=tokenizer)
    sft.train(resume_from_checkpoint=checkpoint)
sft.save_model("tuned")

preferences = Dataset.from_dict({"prompt": prompts, "chosen": chosen, "rejected": rejected})
arguments = DPOConfig("dpo", max_steps=4, **common)
dpo = DPOTrainer("tuned", args=arguments, train_dataset=preferences, processing_class=tokenizer)
dpo.train()
dpo.save_model("aligned")

arguments = GRPOConfig("grpo", max_steps=3, num_generations=4, max_completion_length=6, beta=0.04, **common)
questions = Dataset.from_dict({"prompt": prompts})
grpo = GRPOTrainer("aligned", mentions_of_animals, arguments, train_dataset=questions, processing_class=tokenizer)
grpo.train()

results = {
    "sft": logged(sft, "loss", "grad_norm", "mean_token_accuracy"),
    "dpo": logged(dpo, "loss", "grad_norm", "rewards/margins"),
    "grpo": logged(grpo, "loss", "grad_norm", "reward", "kl"),
    "parameter_norm": torch.nn.utils.parameters_to_vector(grpo.model.parameters()).double().norm().item(),
}
print(json.dumps(results))

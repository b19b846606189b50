"""Trains BERT with `Trainer`, resumes from its checkpoint, and generates text with Llama and T5."""

import json

import torch
from transformers import (
    AutoModelForSequenceClassification,
    BertConfig,
    BertForSequenceClassification,
    LlamaConfig,
    LlamaForCausalLM,
    T5Config,
    T5ForConditionalGeneration,
    Trainer,
    TrainingArguments,
    set_seed,
)

set_seed(0)
config = BertConfig(vocab_size=100, hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64)
tokens = torch.randint(1, 100, (64, 12))
data = [{"input_ids": row, "attention_mask": torch.ones_like(row), "labels": int(row[0] > 50)} for row in tokens]


def accuracy(prediction):
    return {"accuracy": float((prediction.predictions.argmax(-1) == prediction.label_ids).mean())}


def new_trainer():
    set_seed(0)
    arguments = TrainingArguments(
        "run",
        per_device_train_batch_size=8,
        gradient_accumulation_steps=2,
        max_steps=12,
        learning_rate=3e-3,
        warmup_steps=2,
        weight_decay=0.01,
        label_smoothing_factor=0.1,
        save_steps=6,
        eval_strategy="steps",
        eval_steps=6,
        logging_steps=3,
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    model = BertForSequenceClassification(config)
    return Trainer(model, arguments, train_dataset=data, eval_dataset=data[:16], compute_metrics=accuracy)


first = new_trainer()
results = {"loss": first.train().training_loss}
metrics = first.evaluate()
results |= {"eval_loss": metrics["eval_loss"], "accuracy": metrics["eval_accuracy"]}

resumed = new_trainer()
resumed.train(resume_from_checkpoint="run/checkpoint-6")
results["resumed_eval_loss"] = resumed.evaluate()["eval_loss"]
resumed.save_model("final")
loaded = AutoModelForSequenceClassification.from_pretrained("final")
results["logits"] = loaded(tokens[:4]).logits.tolist()
results["parameter_norm"] = torch.nn.utils.parameters_to_vector(loaded.parameters()).double().norm().item()

set_seed(0)
llama = LlamaConfig(
    vocab_size=200,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    initializer_range=0.3,
    pad_token_id=0,
)
t5 = T5Config(vocab_size=200, d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4, decoder_start_token_id=0)
writers = {"llama": LlamaForCausalLM(llama).eval(), "t5": T5ForConditionalGeneration(t5).eval()}
prompts = torch.randint(3, 200, (2, 6))
prompts[0, :2] = 0
searches = {
    "greedy": {},
    "beams": {"num_beams": 3, "no_repeat_ngram_size": 2},
    "sampled": {"do_sample": True, "top_k": 20, "top_p": 0.9, "temperature": 0.8, "repetition_penalty": 1.2},
}
for name, writer in writers.items():
    for search, options in searches.items():
        torch.manual_seed(1)
        written = writer.generate(prompts, attention_mask=(prompts != 0).long(), max_new_tokens=16, **options)
        results[f"{name}_{search}"] = written.tolist()
print(json.dumps(results))

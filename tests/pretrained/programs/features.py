"""Options of loading, generation and training on a tiny Llama, and pipelines on published models."""

import sys
import tempfile

import accelerate
import numpy as np
import torch
import transformers
from transformers import AutoModelForCausalLM

CONFIG = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "pad_token_id": 0}
CONFIG |= {"num_attention_heads": 4, "num_key_value_heads": 2}
IDS = torch.arange(3, 19).view(2, 8)
MASK = (torch.arange(8) >= torch.tensor([[0], [2]])).long()


def llama(**options):
    return AutoModelForCausalLM.from_config(transformers.LlamaConfig(**CONFIG), **options).eval()


def saved(folder):
    llama().save_pretrained(folder, max_shard_size="20KB")
    return folder


def logits(model):
    return model(IDS, attention_mask=MASK).logits[:, 2:].detach()


def flex_attention(folder):
    """On PyTorch it needs a C++ compiler, so there the reference is the plain form."""
    return logits(llama(attn_implementation="flex_attention" if "clorch" in torch.__version__ else "eager"))


def gradient_checkpointing(folder):
    model = llama().train()
    model.gradient_checkpointing_enable()
    model(IDS, attention_mask=MASK, labels=IDS).loss.backward()
    return [weight.grad for weight in model.parameters()]


def disk_offloading(folder):
    places = {"model": "cpu", "lm_head": "disk"}
    return logits(
        AutoModelForCausalLM.from_pretrained(saved(folder), device_map=places, offload_folder=f"{folder}/disk")
    )


def empty_weights(folder):
    with accelerate.init_empty_weights():
        model = llama()
    return logits(accelerate.load_checkpoint_and_dispatch(model, saved(folder), device_map="auto"))


def assisted_generation(folder):
    return llama().generate(IDS[:1], assistant_model=llama(), max_new_tokens=5)


def trainer_options(folder):
    options = {"optim": "adafactor", "label_smoothing_factor": 0.1, "neftune_noise_alpha": 5.0, "learning_rate": 0.01}
    options |= {"dataloader_num_workers": 1, "predict_with_generate": True, "generation_max_length": 12}
    arguments = transformers.Seq2SeqTrainingArguments(folder, max_steps=2, use_cpu=True, **options)
    samples = [{"input_ids": ids, "labels": ids} for ids in IDS]
    trainer = transformers.Seq2SeqTrainer(llama(), arguments, train_dataset=samples)
    return trainer.train().training_loss, trainer.predict(samples).predictions.tolist()


def text_classification(folder):
    classify = transformers.pipeline(
        "text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    )
    return classify(["It is a film.", "A dull one"], batch_size=2)


def speech_recognition(folder):
    transcribe = transformers.pipeline("automatic-speech-recognition", "openai/whisper-tiny")
    tone = np.sin(np.arange(8000, dtype=np.float32) / 9)
    return transcribe(tone, return_timestamps=True, generate_kwargs={"max_new_tokens": 4})


def observe(feature):
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        return feature(folder)


FEATURES = [flex_attention, gradient_checkpointing, disk_offloading, empty_weights, assisted_generation]
FEATURES += [trainer_options, text_classification, speech_recognition]
if __name__ == "__main__":
    torch.save({feature.__name__: observe(feature) for feature in FEATURES}, sys.argv[1])

"""Trains a small Whisper to name tones, resumes through `load_model`, and decodes and aligns what it hears."""

import json
from dataclasses import asdict

import torch
import torch.nn.functional as F
import whisper
from whisper.model import ModelDimensions, Whisper
from whisper.timing import find_alignment
from whisper.tokenizer import get_tokenizer

torch.manual_seed(0)
dimensions = ModelDimensions(
    n_mels=80,
    n_audio_ctx=50,
    n_audio_state=16,
    n_audio_head=2,
    n_audio_layer=2,
    n_vocab=51865,
    n_text_ctx=16,
    n_text_state=16,
    n_text_head=2,
    n_text_layer=2,
)
tokenizer = get_tokenizer(multilingual=True, language="en", task="transcribe")
seconds = torch.arange(16000) / 16000
sounds = [torch.sin(2 * torch.pi * pitch * seconds) + 0.05 * torch.randn(16000) for pitch in (220, 1760)]
spectrograms = torch.stack([whisper.log_mel_spectrogram(sound) for sound in sounds])
texts = [tokenizer.encode(text) for text in (" a low tone", " a high note")]
tokens = torch.tensor([[*tokenizer.sot_sequence_including_notimestamps, *text, tokenizer.eot] for text in texts])


def train(model, optimizer):
    losses = []
    for _ in range(5):
        loss = F.cross_entropy(model(spectrograms, tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


model = Whisper(dimensions)
# Whisper leaves the positions uninitialised, since it expects to load them.
for table in (model.decoder.positional_embedding, model.decoder.token_embedding.weight):
    torch.nn.init.normal_(table, std=0.1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
losses = train(model, optimizer)
torch.save({"dims": asdict(dimensions), "model_state_dict": model.state_dict()}, "small.pt")
torch.save(optimizer.state_dict(), "optimizer.pt")

model = whisper.load_model("small.pt", device="cpu")
optimizer = torch.optim.SGD(model.parameters())
optimizer.load_state_dict(torch.load("optimizer.pt"))
losses += train(model, optimizer)

model.eval()
results = {
    "losses": losses,
    "parameter_norm": torch.nn.utils.parameters_to_vector(model.parameters()).double().norm().item(),
    "english": model.detect_language(spectrograms[0])[1]["en"],
    "words": [
        [word.word, float(word.start), float(word.end), float(word.probability)]
        for word in find_alignment(model, tokenizer, texts[0], spectrograms[0], num_frames=100)
    ],
}
searches = {"greedy": {}, "beams": {"beam_size": 3, "without_timestamps": True}, "sampled": {"temperature": 0.5}}
for name, options in searches.items():
    heard = whisper.decode(model, spectrograms[0], whisper.DecodingOptions(language="en", fp16=False, **options))
    results[name] = {"tokens": heard.tokens, "log_probability": heard.avg_logprob}
print(json.dumps(results))

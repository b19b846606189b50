"""Trains a small Llama on the bytes of a text, and samples from it with a KV cache.

    python -m clorch examples/llama.py
    python -m clorch examples/llama.py --text book.txt --prompt "It was" --steps 3000

The model has rotary positions, grouped-query attention, RMSNorm and SwiGLU. Without a file it learns generated stories,
whose endings repeat their beginnings.
"""

import argparse
import math
import random
from pathlib import Path

from tqdm import trange

import clorch as torch
import clorch.nn.functional as F
from clorch import llm

CONTEXT, BATCH_SIZE = 96, 16

parser = argparse.ArgumentParser(description="Train a small Llama on the bytes of a text, and sample from it.")
parser.add_argument("--text", type=Path, help="a file to learn from, in place of the generated stories")
parser.add_argument("--prompt", default="One day ", help="what the samples start with (default: %(default)r)")
parser.add_argument("--steps", type=int, default=1500)
parser.add_argument("--quick", action="store_const", dest="steps", const=100, help="train for 100 steps")
args = parser.parse_args()


def story():
    name = random.choice(["Ada", "Ben", "Cleo", "Dev", "Emma", "Finn", "Gus", "Hana"])
    animal = random.choice(["fox", "owl", "cat", "goat", "hare", "duck"])
    thing = random.choice(["key", "map", "bell", "coin", "drum", "lamp"])
    verb, mood = random.choice(["met", "saw", "fed"]), random.choice(["shy", "tiny", "wise", "lost"])
    return f"One day {name} {verb} a {mood} {animal} with a {thing}. The {animal} gave {name} the {thing}.\n"


def loss_on(data):
    """The loss of predicting each next byte, in a batch of random windows."""
    windows = data[torch.randint(len(data) - CONTEXT, (BATCH_SIZE, 1)) + torch.arange(CONTEXT + 1)].long()
    return F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


random.seed(0)
torch.manual_seed(0)
text = args.text.read_bytes() if args.text else "".join(story() for _ in range(3000)).encode()
prompt = list(args.prompt.encode())
if len(text) < 20 * CONTEXT or not 0 < len(prompt) < CONTEXT:
    parser.error(f"the text needs at least {20 * CONTEXT} bytes, and the prompt from 1 to {CONTEXT - 1}")
train_data, test_data = torch.frombuffer(bytearray(text), dtype=torch.uint8).tensor_split([len(text) * 9 // 10])

config = llm.LlamaConfig(
    vocab_size=256,
    hidden_size=64,
    intermediate_size=192,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=CONTEXT,
)
model = llm.Llama(config)
optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95))
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, args.steps, pct_start=0.1, cycle_momentum=False)

progress = trange(args.steps, unit="step")
for _ in progress:
    optimizer.zero_grad()
    loss = loss_on(train_data)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)

with torch.no_grad():
    print(f"Loss on held-out text: {loss_on(test_data) / math.log(2):.2f} bits per byte")
samples = llm.generate(model, [prompt] * 5, CONTEXT - len(prompt), temperature=0.8, top_p=0.95, stop_tokens=ord("\n"))
for sample in samples.tolist():
    print(bytes(prompt + sample).decode(errors="replace").rstrip())

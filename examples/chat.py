"""Trains a small chat model on generated conversations, then talks with you. Ctrl-D ends the conversation.

    python -m clorch examples/chat.py

It knows only what `conversation` teaches: a few capitals, sums of two digits, and to remember your name.
"""

import argparse
import contextlib
import random
import re

from tqdm import trange

import clorch as torch
import clorch.nn.functional as F
from clorch import llm
from clorch.nn.utils.rnn import pad_sequence

CONTEXT, LONGEST_REPLY, IGNORED = 64, 12, -100
NAMES = ["Ada", "Ben", "Cleo", "Dev", "Emma", "Finn", "Gus", "Hana"]
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Kenya": "Nairobi", "Peru": "Lima", "Norway": "Oslo", "Egypt": "Cairo"}

parser = argparse.ArgumentParser(description="Train a small chat model, then talk with it.")
parser.add_argument("--steps", type=int, default=1500)
parser.add_argument("--quick", action="store_const", dest="steps", const=150, help="train for 150 steps")
args = parser.parse_args()


def conversation():
    """Four pairs of a message and its reply."""
    known = None
    for _ in range(4):
        name, country = random.choice(NAMES), random.choice(list(CAPITALS))
        a, b = random.randrange(10), random.randrange(10)
        topics = [
            (["hello", "hi", "good morning"], "Hello! How can I help?"),
            ([f"my name is {name}", f"I am {name}", f"call me {name}"], f"Nice to meet you, {name}."),
            (["what is my name", "who am I"], f"You are {known}." if known else "You have not told me."),
            ([f"what is the capital of {country}", f"capital of {country}"], f"It is {CAPITALS[country]}."),
            ([f"what is {a} plus {b}", f"what is {a} + {b}", f"{a} + {b}"], f"That makes {a + b}."),
        ]
        messages, reply = random.choices(topics, weights=[1, 2, 2, 2, 4])[0]
        known = name if reply.startswith("Nice") else known
        yield random.choice(messages), reply


def heard(message):
    return ["<user>", *re.findall(r"\w+|\+", message.lower()), "<model>"]


def spoken(reply):
    return [*re.findall(r" ?\w+|\S", reply), "<end>"]


def encode(turns):
    """A conversation's tokens, and the token to predict after each. Only the replies are learned."""
    tokens, targets = [], []
    for message, reply in turns:
        question, answer = ([ids[word] for word in words] for words in (heard(message), spoken(reply)))
        tokens += question + answer
        targets += [IGNORED] * len(question) + answer
    return torch.tensor(tokens[:-1]), torch.tensor(targets[1:])


random.seed(0)
torch.manual_seed(0)
conversations = list(dict.fromkeys(tuple(conversation()) for _ in range(5000)))
vocabulary = sorted({word for turns in conversations for said, reply in turns for word in heard(said) + spoken(reply)})
ids = {word: index for index, word in enumerate(vocabulary)}
inputs, targets = zip(*map(encode, conversations), strict=True)
inputs, targets = pad_sequence(inputs, batch_first=True), pad_sequence(targets, batch_first=True, padding_value=IGNORED)

sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
model = llm.Llama(llm.LlamaConfig(vocab_size=len(vocabulary), max_position_embeddings=CONTEXT, **sizes))
optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), weight_decay=0.1)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, args.steps, pct_start=0.1, cycle_momentum=False)

held_out = 100
progress = trange(args.steps, unit="step")
for _ in progress:
    rows = torch.randint(held_out, len(inputs), (16,))
    optimizer.zero_grad()
    loss = F.cross_entropy(model(inputs[rows]).flatten(0, 1), targets[rows].flatten(), ignore_index=IGNORED)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)

with torch.no_grad():
    right = (model(inputs[:held_out]).argmax(-1) == targets[:held_out]) | (targets[:held_out] == IGNORED)
print(f"Held-out conversations with every reply right: {right.all(1).sum()} of {held_out}")
print("Try: Hello / My name is Ada / What is 3 + 4? / What is the capital of Peru? / Who am I?")

history = []
with contextlib.suppress(EOFError, KeyboardInterrupt):
    while True:
        words = heard(input("you> "))
        if unknown := [word for word in words if word not in ids]:
            print(f"(Not in the vocabulary: {', '.join(unknown)})")
            continue
        # The model has seen only four turns at a time.
        history = [*history[-3:], [ids[word] for word in words]]
        prompt = [token for turn in history for token in turn][LONGEST_REPLY - CONTEXT :]
        print("model> ", end="")
        for token in llm.stream(model, [prompt], LONGEST_REPLY, temperature=0, stop_tokens=ids["<end>"]):
            history[-1].append(token.item())
            print(vocabulary[token].removesuffix("<end>"), end="", flush=True)
        print()
print()

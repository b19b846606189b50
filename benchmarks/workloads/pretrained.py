"""`transformers`' own `generate` on SmolLM2-135M, whose weights it downloads. The last line printed is JSON."""

import argparse
import json
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

parser = argparse.ArgumentParser()
parser.add_argument("dtype", choices=["float32", "bfloat16"])
parser.add_argument("--tokens", type=int, default=100)
args = parser.parse_args()

model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, args.dtype))
prompt = AutoTokenizer.from_pretrained(MODEL)("The three largest planets of the solar system are", return_tensors="pt")
start = time.perf_counter()
tokens = model.generate(**prompt, do_sample=False, min_new_tokens=args.tokens, max_new_tokens=args.tokens)
values = tokens[0, -args.tokens :].tolist()
total = time.perf_counter() - start
print(json.dumps({"values": values[:10], "token_ms": total / args.tokens * 1e3, "total_s": total}))

"""An ordinary PyTorch training loop: fresh batches, a schedule, clipping, and the loss read every step.

    python train.py gpt-small              # PyTorch
    python -m clorch train.py gpt-small    # clorch, same file

The last line printed is JSON: the first losses, the median time of the later half of the steps, and the total.
"""

import argparse
import json
import statistics
import time

import models
import torch
import torch.nn.functional as F

# name: (model, input shape, classes, whether the inputs are tokens, whether a GPU runs it in bfloat16)
WORKLOADS = {
    "mlp": (models.mlp, (64, 784), 10, False, False),
    "cnn": (models.cnn, (64, 1, 28, 28), 10, False, False),
    "resnet": (models.resnet, (16, 3, 32, 32), 10, False, True),
    "lstm": (models.WordLSTM, (20, 35), 1000, True, False),
    "gpt-small": (lambda: models.GPT(4, 4, 128, 64, 65), (12, 64), 65, True, True),
    "gpt-deep": (lambda: models.GPT(40, 4, 64, 64, 65), (8, 64), 65, True, True),
    "gpt-long": (lambda: models.GPT(2, 4, 64, 2048, 65), (1, 2048), 65, True, True),
    # For a GPU only.
    "resnet-large": (models.resnet, (128, 3, 64, 64), 10, False, True),
    "gpt-baby": (lambda: models.GPT(6, 6, 384, 256, 65), (64, 256), 65, True, True),
    "gpt2": (lambda: models.GPT(12, 12, 768, 1024, 50304), (8, 1024), 50304, True, True),
}

parser = argparse.ArgumentParser()
parser.add_argument("name", choices=WORKLOADS)
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--compile", nargs="?", const="default", metavar="MODE", help="wrap the model in torch.compile")
parser.add_argument("--jit", action="store_true", help="capture the step with clorch.jit")
modes = parser.add_mutually_exclusive_group()
modes.add_argument("--ddp", action="store_true", help="be one rank of a job, with batches of its own")
modes.add_argument("--fsdp", action="store_true", help="the same, with fully_shard on each block and the root")
modes.add_argument("--tensor-parallel", action="store_true", help="be one rank, with a part of each wide layer")
args = parser.parse_args()
if args.tensor_parallel and not args.name.startswith(("mlp", "gpt")):
    parser.error(f"{args.name} has no tensor-parallel plan")
is_rank = args.ddp or args.fsdp or args.tensor_parallel

device = "cuda" if torch.cuda.is_available() else "cpu"
build, shape, classes, on_tokens, low_precision = WORKLOADS[args.name]
torch.manual_seed(0)
model = build().to(device)
clip_ = torch.nn.utils.clip_grad_norm_
if is_rank:
    import dividing

    torch.distributed.init_process_group("gloo")
    if args.tensor_parallel:
        model, clip_ = dividing.tensor_parallel(model), dividing.clip_mixed_
    else:
        torch.manual_seed(torch.distributed.get_rank())
        model = dividing.fsdp(model) if args.fsdp else torch.nn.parallel.DistributedDataParallel(model)
forward = torch.compile(model, mode=args.compile) if args.compile else model
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
pool = (8, *shape)
inputs = (torch.randint(classes, pool) if on_tokens else torch.randn(pool)).to(device)
targets = torch.randint(classes, pool if on_tokens else pool[:2]).to(device)


def train(x, y):
    optimizer.zero_grad()
    with torch.autocast(device, torch.bfloat16, enabled=low_precision and device == "cuda"):
        logits = forward(x)
        loss = F.cross_entropy(logits.view(-1, classes), y.view(-1))
    loss.backward()
    clip_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    return loss


if args.jit:
    train = torch.jit(train)

losses, seconds = [], []
for step in range(args.steps):
    start = time.perf_counter()
    losses.append(train(inputs[step % 8], targets[step % 8]).item())
    seconds.append(time.perf_counter() - start)

step_ms = statistics.median(seconds[args.steps // 2 :]) * 1e3
times = {"step_ms": step_ms, "total_s": sum(seconds), "first_s": seconds[0], "slowest_s": max(seconds)}
if not is_rank or torch.distributed.get_rank() == 0:
    print(json.dumps({"values": losses[:10], "steps": args.steps, "device": device, **times}))
if is_rank:
    torch.distributed.destroy_process_group()

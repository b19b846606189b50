"""Trains a decoder and an encoder-decoder to copy tokens, resumes them, and generates."""

import json

import torch
from x_transformers import AutoregressiveWrapper, Decoder, TransformerWrapper, XTransformer

torch.manual_seed(0)
sources = torch.randint(1, 20, (8, 4, 6))
copies = torch.cat([sources, sources], dim=-1)
mask = torch.arange(6) < torch.tensor([[6], [5], [4], [6]])


def decoder():
    layers = Decoder(
        dim=32,
        depth=2,
        heads=4,
        attn_dim_head=8,
        attn_kv_heads=2,
        attn_flash=True,
        rotary_pos_emb=True,
        rotary_emb_dim=8,
        use_rmsnorm=True,
        ff_glu=True,
        ff_dropout=0.1,
    )
    return AutoregressiveWrapper(TransformerWrapper(num_tokens=20, max_seq_len=16, attn_layers=layers))


def translator():
    side = {"num_tokens": 20, "max_seq_len": 16, "depth": 1, "heads": 2, "attn_dim_head": 16}
    encoding = {f"enc_{name}": value for name, value in side.items()}
    decoding = {f"dec_{name}": value for name, value in side.items()}
    return XTransformer(dim=32, enc_rel_pos_bias=True, dec_alibi_pos_bias=True, **encoding, **decoding)


def train(model, optimizer, loss_of, steps):
    losses = []
    for step in steps:
        loss = loss_of(model, step)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        losses.append(loss.item())
    return losses


def train_and_resume(build, loss_of):
    model = build()
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    losses = train(model, optimizer, loss_of, range(4))
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "checkpoint.pt")

    model, checkpoint = build(), torch.load("checkpoint.pt")
    optimizer = torch.optim.Adam(model.parameters())
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    losses += train(model, optimizer, loss_of, range(4, 8))
    norm = torch.nn.utils.parameters_to_vector(model.parameters()).double().norm().item()
    return model, {"losses": losses, "parameter_norm": norm}


results = {}
model, results["decoder"] = train_and_resume(decoder, lambda model, step: model(copies[step]))
results["sampled"] = model.generate(sources[0], 6, temperature=0.8, cache_kv=True).tolist()
model, results["translator"] = train_and_resume(
    translator, lambda model, step: model(sources[step], copies[step], mask)
)
results["translated"] = model.generate(sources[0], sources[0, :, :1], 6, mask=mask, temperature=0.0).tolist()
print(json.dumps(results))

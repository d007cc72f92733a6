"""One mistake inside a forward pass, named by the first argument."""

import contextlib
import sys

import deepspeed
import torch
import torch.nn.functional as F
from torch import nn
from toy import FIXED, RANK, Block, D, TinyLM, batch, config, done, lm_loss, make_engine, setup

MISTAKE = "" if FIXED else sys.argv[1]


class Model(TinyLM):
    def __init__(self):
        super().__init__()
        self.positions, self.gain, self.memory = nn.Embedding(10, D), nn.Linear(D, D, bias=False), 0
        self.scale = None

    def forward(self, ids, weights=None):
        h = self.embed(ids) + self.positions(torch.arange(ids.shape[1]))
        if MISTAKE == "float32-noise":
            h = h + torch.randn(h.shape)
        if MISTAKE == "inference-mode":
            self.scale = torch.ones(D) if self.scale is None else self.scale
            h = h * self.scale
        if MISTAKE == "changed-view":
            gate, value = (whole := torch.cat([h, h], -1)).chunk(2, -1)
            whole += 1
            h = gate * value
        if MISTAKE == "carried":
            h = self.memory = h + self.memory * h
        if MISTAKE == "read-on-one-rank" and RANK:
            h = h.to(self.gain.weight.dtype)
        for block in self.blocks[:: -1 if MISTAKE == "other-order" and RANK else 1]:
            h = block(h)
        if MISTAKE == "in-place":
            h += 1
        return self.head(self.gain(h))


setup()
settings = config(stage3_prefetch_bucket_size=0, stage3_max_reuse_distance=0)
model = Model()
if sys.argv[1] == "in-place":
    deepspeed.utils.set_z3_leaf_modules(model, [Block])
engine = make_engine(model, settings | {"bf16": {"enabled": MISTAKE == "float32-noise"}})
for step in range(4):
    ids = batch(step, length=12 if (MISTAKE, step) == ("too-long", 2) else 8)
    if step == 0:
        with torch.inference_mode() if MISTAKE == "inference-mode" else contextlib.nullcontext(), torch.no_grad():
            engine(ids, weights=torch.ones(2))
    logits = engine(ids, weights=torch.ones(2))
    loss = lm_loss(logits, ids + (64 if (MISTAKE, step) == ("bad-label", 2) else 0))
    if MISTAKE == "gathered-into-graph":
        with deepspeed.zero.GatheredParameters(engine.module.positions.weight):
            loss = loss + F.mse_loss(engine.module.positions.weight @ engine.module.positions.weight.T, torch.eye(10))
    engine.backward(loss)
    engine.step()
done()

"""A router sends rank 1's tokens to another expert. The experts are of one size, so nothing fails."""

import deepspeed
import torch
from torch import nn
from toy import FIXED, RANK, D, TinyLM, batch, config, done, make_engine, setup, train


class Mixture(nn.Module):
    choice = 0

    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(D, D) for _ in range(3))

    def forward(self, h):
        return h + self.experts[self.choice](h)


setup()
model = TinyLM()
model.blocks.insert(1, Mixture())
if FIXED:
    deepspeed.utils.set_z3_leaf_modules(model, [Mixture])
engine = make_engine(model, config(stage3_prefetch_bucket_size=0))
train(engine, 2)
model.blocks[1].choice = 1 + RANK
with torch.no_grad():
    engine(batch(0))
done()

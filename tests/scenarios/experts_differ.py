"""A router sends rank 1's tokens to another expert. The experts are of one size, so nothing fails."""

import copy

import deepspeed
import torch
from torch import nn
from toy import FIXED, RANK, D, TinyLM, batch, config, done, log, make_engine, setup, train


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
plain = copy.deepcopy(model)  # unpartitioned, only to prove the fault
if FIXED:
    deepspeed.utils.set_z3_leaf_modules(model, [Mixture])
engine = make_engine(model, config(stage3_prefetch_bucket_size=0))
train(engine, 2)
model.blocks[1].choice = 1 + RANK
with torch.no_grad():
    logits = engine(batch(0))
with deepspeed.zero.GatheredParameters(list(model.parameters())):
    plain.load_state_dict(model.state_dict())
plain.blocks[1].choice = 1 + RANK
log(f"EVIDENCE the logits are {'right' if torch.allclose(logits, plain(batch(0)), atol=1e-4) else 'wrong'}")
done()

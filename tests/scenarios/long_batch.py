"""At step 5 rank 1 gets an example 500 times the usual length."""

import resource

import psutil
from torch import nn
from toy import FIXED, RANK, D, TinyLM, batch, done, lm_loss, make_engine, setup, update


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.key = nn.Linear(D, D)

    def forward(self, h):
        return h + (h @ self.key(h).mT).softmax(-1) @ h


setup()
model = TinyLM()
model.blocks.insert(1, Attention())
engine = make_engine(model)
for step in range(8):
    if step == 1:
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (1 << 30), -1))
    ids = batch(step, length=32_000 if (step, RANK) == (5, 1) else 64)
    ids = ids[:, :128] if FIXED else ids
    update(engine, lm_loss(engine(ids), ids))
done()

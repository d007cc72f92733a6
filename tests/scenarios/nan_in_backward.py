"""The loss stays finite, but at step 3 a square root meets zero, and its gradient does not."""

import torch
from torch import nn
from toy import FIXED, D, TinyLM, batch, done, lm_loss, log, make_engine, setup, update


class Magnitude(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.gate = nn.Parameter(torch.ones(D)), 1.0

    def forward(self, h):
        return h + ((h * self.scale * self.gate).pow(2).sum(-1, keepdim=True) + (1e-6 if FIXED else 0)).sqrt()


setup()
model = TinyLM()
model.blocks.insert(1, Magnitude())
engine = make_engine(model)
for step in range(6):
    model.blocks[1].gate = float(step != 3)
    ids = batch(step)
    loss = lm_loss(engine(ids), ids)
    update(engine, loss)
log(f"spoilt: {bool(engine.skipped_steps or loss.isnan())}")
done()

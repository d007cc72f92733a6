"""Skip batches that run out of memory, and log the weight norm after every batch."""

import deepspeed
import torch
from torch import nn
from toy import FIXED, D, TinyLM, batch, done, lm_loss, log, make_engine, setup, update


class AdditiveAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.v = nn.Parameter(torch.randn(D) / D)

    def forward(self, h):
        scores = torch.tanh(h[:, :, None] + h[:, None]) @ self.v  # memory grows with length squared  # blame
        return h + scores.softmax(-1) @ h


setup()
model = TinyLM()
model.blocks.insert(0, AdditiveAttention())
engine = make_engine(model)
for step, length in enumerate([8, 8, 8, 1_200_000, 8]):  # the long one asks for 184 TB: refused at once
    ids = batch(step, length, size=1)
    try:
        update(engine, lm_loss(engine(ids), ids))  # blame
    except RuntimeError as error:
        if "allocate" not in str(error):
            raise
        log(f"out of memory, skipping batch {step}")
        if FIXED:
            engine.empty_partition_cache()
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        log(f"step {step} weight norm {sum(p.norm() for p in model.parameters()):.3f}")
done()

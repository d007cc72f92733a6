"""A vision-language model. At step 3 rank 1 happens to get a text-only batch."""

import torch
from torch import nn
from toy import FIXED, RANK, D, TinyLM, batch, done, lm_loss, make_engine, setup, update


class VLM(TinyLM):
    def __init__(self):
        super().__init__()
        self.vision = nn.Sequential(nn.Linear(48, 24), nn.GELU(), nn.Linear(24, D))

    def forward(self, ids, pixels):
        h = self.embed(ids)
        if pixels is not None:
            h = h + self.vision(pixels)[:, None]
        elif FIXED:
            h = h + 0 * self.vision(torch.zeros(len(ids), 48))[:, None]
        return self.head(self.blocks(h))


setup()
engine = make_engine(VLM())
for step in range(6):
    ids = batch(step)
    pixels = None if (step, RANK) == (3, 1) else torch.randn(2, 48)
    update(engine, lm_loss(engine(ids, pixels), ids))
done()

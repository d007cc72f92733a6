"""A vision-language model that feeds a blank image to its tower when a batch is text-only, as at step 4."""

import torch
from torch import nn
from toy import FIXED, D, TinyLM, batch, config, done, lm_loss, make_engine, setup, update


class VLM(TinyLM):
    def __init__(self):
        super().__init__()
        self.vision = nn.Linear(48, D)

    def forward(self, ids, pixels):
        h, share = self.embed(ids), 1
        if pixels is None:
            dtype = h.dtype if FIXED else self.vision.weight.dtype  # blame
            pixels, share = torch.zeros(len(ids), 48, dtype=dtype), 0
        return self.head(self.blocks(h + share * self.vision(pixels)[:, None]))


setup()
engine = make_engine(VLM(), config(stage3_prefetch_bucket_size=0))
for step in range(8):
    ids = batch(step)
    update(engine, lm_loss(engine(ids, None if step == 4 else torch.randn(2, 48)), ids))
done()

"""At step 2 rank 0 gets a row that is all padding, and a softmax over nothing gives NaN."""

import torch
from torch import nn
from toy import FIXED, RANK, D, TinyLM, batch, done, lm_loss, log, make_engine, setup, update


class Pool(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(D, 1)

    def forward(self, h, is_padding):
        weights = self.score(h).masked_fill(is_padding[..., None], -1e9 if FIXED else -torch.inf).softmax(1)
        return h + (weights * h).sum(1, keepdim=True)


class Model(TinyLM):
    def __init__(self):
        super().__init__()
        self.pool = Pool()

    def forward(self, ids):
        return self.head(self.blocks(self.pool(self.embed(ids), ids == 0)))


setup()
engine = make_engine(Model())
for step in range(5):
    ids = batch(step)
    if (step, RANK) == (2, 0):
        ids[1] = 0
    loss = lm_loss(engine(ids), ids)
    update(engine, loss)
log(f"spoilt: {bool(engine.skipped_steps or loss.isnan())}")
done()

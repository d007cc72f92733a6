"""The loss that reaches backward has no graph: it is rebuilt from a number, or its pass is checkpointed from frozen
embeddings."""

import sys

import torch
from torch.utils.checkpoint import checkpoint
from toy import FIXED, TinyLM, batch, done, lm_loss, make_engine, setup


class Checkpointed(TinyLM):
    def forward(self, ids):
        return self.head(checkpoint(self.blocks, self.embed(ids), use_reentrant=True))


setup()
model = TinyLM()
if "--frozen" in sys.argv:
    model = Checkpointed().requires_grad_(False)
    model.blocks.requires_grad_(True)
engine = make_engine(model)
for step in range(3):
    ids = batch(step)
    loss = lm_loss(engine(ids), ids)
    if "--frozen" not in sys.argv and step == 1:
        loss = loss.clamp(max=9) if FIXED else torch.tensor(min(loss.item(), 9))
    engine.backward(loss)  # blame
    engine.step()
done()

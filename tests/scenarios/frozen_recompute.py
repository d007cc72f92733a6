"""Save memory by checkpointing the loss over a frozen final norm and head, outside the model's forward.

With --inside, the model's forward does it.
"""

import sys

from torch import nn
from torch.utils.checkpoint import checkpoint
from toy import FIXED, D, TinyLM, batch, done, lm_loss, make_engine, setup, update

INSIDE = "--inside" in sys.argv


class Backbone(TinyLM):
    def __init__(self):
        super().__init__()
        self.final_norm = nn.LayerNorm(D)

    def forward(self, ids):
        hidden = self.blocks(self.embed(ids))
        return checkpoint(chunk_loss, hidden, ids, use_reentrant=FIXED) if INSIDE else hidden


def chunk_loss(hidden, ids):
    return lm_loss(model.head(model.final_norm(hidden)), ids)


setup()
model = Backbone()
model.final_norm.requires_grad_(False)
model.head.requires_grad_(False)
engine = make_engine(model)
for step in range(4):
    ids = batch(step)
    loss = engine(ids) if INSIDE else checkpoint(chunk_loss, engine(ids), ids, use_reentrant=FIXED)
    update(engine, loss)
done()

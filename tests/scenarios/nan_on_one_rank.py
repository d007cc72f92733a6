"""At step 4 one of rank 1's examples has no label left, so its mean loss is 0/0. The job exits 0."""

import torch
import torch.nn.functional as F
from toy import FIXED, RANK, TinyLM, batch, done, log, make_engine, setup

setup()
engine = make_engine(TinyLM())
for step in range(8):
    ids = batch(step)
    mask = torch.ones_like(ids, dtype=torch.float)
    if (step, RANK) == (4, 1):
        mask[0] = 0
    per_token = F.cross_entropy(engine(ids).transpose(1, 2), ids, reduction="none")
    lengths = mask.sum(1).clamp(min=1) if FIXED else mask.sum(1)
    loss = ((per_token * mask).sum(1) / lengths).mean()
    engine.backward(loss)  # blame
    engine.step()
log(f"spoilt: {bool(engine.skipped_steps or loss.isnan())}")
done()

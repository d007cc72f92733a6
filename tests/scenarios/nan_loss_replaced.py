"""Guard against a NaN loss. At step 3 every label of rank 1's batch happens to be masked."""

import torch
from toy import FIXED, RANK, TinyLM, batch, done, lm_loss, make_engine, setup, update

setup()
engine = make_engine(TinyLM())
for step in range(6):
    ids = batch(step)
    labels = torch.full_like(ids, -100) if (step, RANK) == (3, 1) else ids
    logits = engine(ids)
    loss = lm_loss(logits, labels)
    if loss.isnan():
        loss = 0 * logits.sum() if FIXED else 0 * torch.zeros((), requires_grad=True)
    update(engine, loss)
done()

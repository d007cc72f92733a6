"""The loader has no DistributedSampler, so both ranks train on the same examples and the second adds nothing."""

import torch
from torch.utils.data import DataLoader, DistributedSampler
from toy import FIXED, TinyLM, V, done, lm_loss, log, make_engine, setup, update

setup()
rows = torch.randint(3, V, (64, 8))
engine = make_engine(TinyLM())
loader = DataLoader(rows, batch_size=2, sampler=DistributedSampler(rows) if FIXED else None)
for ids in loader:
    update(engine, lm_loss(engine(ids), ids))
log(f"{len(loader)} batches a rank")
done()

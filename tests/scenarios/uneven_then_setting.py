"""Rank 1 has a batch fewer. The barrier after each epoch is under a test of `lora_rank`, which is no process's rank."""

import torch.distributed as dist
from toy import FIXED, RANK, TinyLM, batch, done, lm_loss, make_engine, setup, update

setup()
engine = make_engine(TinyLM())
lora_rank = 8
data = [batch(step) for step in range(RANK, 6 if FIXED else 7, 2)]
for epoch in range(2):
    for ids in data:
        update(engine, lm_loss(engine(ids), ids))
    if lora_rank > 0 and epoch % 2 == 0:
        dist.barrier()
done()

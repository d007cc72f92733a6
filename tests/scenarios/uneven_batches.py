"""Shard seven batches over two ranks by slicing, then average the epoch loss."""

import torch
import torch.distributed as dist
from toy import FIXED, RANK, TinyLM, batch, done, lm_loss, log, make_engine, setup, update

setup()
engine = make_engine(TinyLM())
data, world = [batch(i) for i in range(7)], dist.get_world_size()
if FIXED:
    data = data[: len(data) // world * world]
total = torch.zeros(())
for ids in data[RANK::world]:
    loss = lm_loss(engine(ids), ids)
    update(engine, loss)
    total += loss.detach()
dist.all_reduce(total)
log(f"epoch loss {total / len(data):.3f}")
done()

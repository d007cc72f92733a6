"""Faults between ranks, ended as NCCL ends them. Rank 1 skips a block, or with --short has a batch fewer.

In the latter case it goes on to destroy_process_group, which waits for the other rank as it does on NCCL.
"""

import sys

import toy_nccl

# isort: split
import torch.distributed as dist
from toy import FIXED, RANK, TinyLM, batch, config, done, lm_loss, log, make_engine, setup, update

IS_SHORT = "--short" in sys.argv


class Skipping(TinyLM):
    def forward(self, ids, skips):
        hidden = self.blocks[0](self.embed(ids))
        return self.head(hidden if skips else self.blocks[1](hidden))


setup()
engine = make_engine(Skipping(), config(stage3_prefetch_bucket_size=0, stage3_max_reuse_distance=0))
toy_nccl.start()
is_odd = RANK == 1 and not FIXED
for step in range(3 if IS_SHORT and is_odd else 5):
    ids = batch(step)
    loss = lm_loss(engine(ids, skips=step == 3 and is_odd), ids)
    update(engine, loss)
    log(f"loss {loss.item():.3f}")
if IS_SHORT and is_odd:
    toy_nccl.block_shutdown()
    dist.destroy_process_group()
done()

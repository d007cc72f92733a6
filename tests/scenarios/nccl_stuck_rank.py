"""At step 3 rank 0's reward service never answers. The others run ahead, time out and abort.

With --object they first read a length from a buffer that the aborted broadcast never filled.
"""

import sys
import time

import toy_nccl

# isort: split
import torch.distributed as dist
from toy import FIXED, RANK, TIMEOUT, TinyLM, batch, config, done, lm_loss, log, make_engine, setup, update


def ask_for_rewards(step):
    time.sleep(1000 if (step, RANK) == (3, 0) and not FIXED else 0)  # blame
    return [1.0]


if "--no-backend" in sys.argv:
    dist.init_process_group(timeout=TIMEOUT)
setup()
engine = make_engine(TinyLM(4), config(stage3_prefetch_bucket_size=2000, stage3_max_reuse_distance=0))
toy_nccl.start()
for step in range(6):
    ids, rewards = batch(step), ask_for_rewards(step)
    if "--object" in sys.argv:
        dist.broadcast_object_list(rewards, src=0)
    loss = lm_loss(engine(ids), ids)
    update(engine, loss)
    log(f"loss {loss.item():.3f}")
done()

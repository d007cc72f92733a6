"""Four ranks in two pairs sum a metric in each pair, and then among the pairs' leaders.

Rank 3 goes astray at step 2: --saves, --runs-out, --skips or --wrong-group.
"""

import sys

import torch
import torch.distributed as dist
from toy import FIXED, RANK, TIMEOUT, TinyLM, batch, done, lm_loss, make_engine, setup, update


def strays(how, step):
    return how in sys.argv and (RANK, step) == (3, 2) and not FIXED


setup()
engine = make_engine(TinyLM())
pair = [dist.new_group(ranks, timeout=TIMEOUT) for ranks in ([0, 1], [2, 3])][RANK // 2]
leaders = dist.new_group([0, 2], timeout=TIMEOUT)
for step in range(4):
    if strays("--runs-out", step):
        break
    ids = batch(step)
    update(engine, lm_loss(engine(ids), ids))  # blame
    if not strays("--skips", step):
        dist.all_reduce(torch.ones(3), group=None if strays("--wrong-group", step) else pair)  # blame
    if RANK % 2 == 0:
        dist.all_reduce(torch.ones(3), group=leaders)
    if strays("--saves", step):
        engine.save_checkpoint("out")  # blame
done()

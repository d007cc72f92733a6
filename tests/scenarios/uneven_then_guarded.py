"""Rank 1 has one batch fewer, and what it does next is under an `if`, as a lone call would be.

That is a barrier after each epoch, or with --evaluate an evaluation after the only one.
"""

import sys

import torch
import torch.distributed as dist
from toy import FIXED, RANK, TinyLM, batch, done, lm_loss, make_engine, setup, update

setup()
engine = make_engine(TinyLM())
data = [batch(step) for step in range(RANK, 6 if FIXED else 7, 2)]
evaluates = "--evaluate" in sys.argv
for _ in range(2):
    for ids in data:
        update(engine, lm_loss(engine(ids), ids))
    if evaluates:
        break
    if dist.is_initialized() and dist.get_world_size() > 1:
        dist.barrier()
if evaluates:
    with torch.no_grad():
        engine(batch(0))
done()

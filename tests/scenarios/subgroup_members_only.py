"""Make a group of the node leaders for metrics, and one of all ranks for logging, then train."""

import torch
import torch.distributed as dist
from toy import FIXED, RANK, TIMEOUT, TinyLM, done, make_engine, setup, train

setup()
engine = make_engine(TinyLM())
leaders = [0]
if FIXED or RANK in leaders:
    leader_group = dist.new_group(leaders, timeout=TIMEOUT)  # blame
logging_group = dist.new_group(backend="gloo", timeout=TIMEOUT)
train(engine, 3)
dist.all_reduce(torch.ones(1), group=logging_group)
done()

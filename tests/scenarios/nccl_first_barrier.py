"""Rank 0 tokenizes the data while rank 1 waits in the first barrier, which times out making its communicator."""

import time

import toy_nccl

# isort: split
import torch.distributed as dist
from toy import FIXED, RANK, TinyLM, done, make_engine, setup, train

setup()
toy_nccl.device.is_on = toy_nccl.device.has_no_communicator = True
if RANK == 0:
    time.sleep(0 if FIXED else 1000)  # blame
dist.barrier()
toy_nccl.device.is_on = False
train(make_engine(TinyLM()), 2)
done()

"""Hangs in the way that its first argument names, with DataLoader workers alive. With `never`, it trains on."""

import sys

import torch
from torch.utils.data import DataLoader
from toy import RANK, TinyLM, batch, log, make_engine, setup, train

kind = sys.argv[1]
setup()
engine = make_engine(TinyLM())
workers = iter(DataLoader(range(99), num_workers=1))
others = torch.distributed.new_group()  # on the same group, gloo would notice the mismatch and abort
train(engine, 3)
log("BEGUN")
while kind == "never":
    train(engine, 1)
if (kind, RANK) == ("saves", 0):
    engine.save_checkpoint("saves")
while (kind, RANK) == ("spins", 1):
    batch(0).sum()  # spins
if (kind, RANK) == ("one-more-batch", 1):
    engine(batch(3))  # one-more-batch
torch.distributed.barrier(others)

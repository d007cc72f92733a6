"""A loop with a fault for a search to cure. The word on its command line says which."""

import os
import sys

import deepspeed
import torch
from torch import nn

KIND = sys.argv[1]
deepspeed.init_distributed()
rank = torch.distributed.get_rank()
os.makedirs(f"out/rank{rank}")  # fails if an earlier trial's files are left
with open("notes.txt", "r+" if KIND == "overwrites" else "r") as notes:
    if rank == 0 and KIND == "overwrites":
        assert notes.read() == "mine"
        notes.write(" no more")
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 8), nn.Linear(8, 50))
optimizer = torch.optim.AdamW(model.parameters())
engine = deepspeed.initialize(model=model, optimizer=optimizer, config="loop.json")[0]
for step in range(3):
    ids = torch.arange(4)[None] + step + rank
    if step == 1 and (KIND in ("bad-row", "overwrites") or (KIND == "now-and-then" and os.urandom(1)[0] % 2)):
        ids[0, 0] = 50 * rank
    loss = nn.functional.cross_entropy(engine(ids)[0], ids[0])
    engine.backward(loss)
    engine.step()
    if KIND == "library":
        import meter

        print(meter.width(model[1]))

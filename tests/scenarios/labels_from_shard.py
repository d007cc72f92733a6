"""A classifier whose number of classes comes from the data. The rarest class is in rank 0's shard only."""

import torch
import torch.nn.functional as F
from torch import nn
from toy import FIXED, RANK, D, TinyLM, batch, done, make_engine, setup, update

setup()
labels = torch.tensor([0, 1, 2, 3, 1, 0, 3, 2, 4, 1, 0, 2])
shard = labels[RANK::2]
model = TinyLM()
model.head = nn.Linear(D, int((labels if FIXED else shard).max()) + 1)
engine = make_engine(model)
for step, wanted in enumerate(shard.split(2)):
    update(engine, F.cross_entropy(engine(batch(step)).mean(1), wanted))
done()

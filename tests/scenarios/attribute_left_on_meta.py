"""A plain tensor attribute on meta. Its own module accepts it, and the error surfaces in the next one."""

import torch
from toy import FIXED, D, TinyLM, V, done, make_engine, setup, train


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.ones(V, D, device="cpu" if FIXED else "meta")

    def forward(self, ids):
        return self.table[ids]


setup()
model = TinyLM()
model.embed = Lookup()
train(make_engine(model), 2)
done()

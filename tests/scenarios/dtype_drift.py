"""A float64 table widens the activations. The error comes in a later module."""

import torch
from toy import FIXED, D, TinyLM, done, make_engine, setup, train


class Offset(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.ones(D, dtype=torch.float32 if FIXED else torch.float64)

    def forward(self, h):
        return h + self.table


setup()
model = TinyLM(layers=0)
model.blocks.extend([Offset(), torch.nn.GELU()])
train(make_engine(model), 2)
done()

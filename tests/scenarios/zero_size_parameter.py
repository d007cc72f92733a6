"""A position encoding that finds out its own device through a dummy tensor."""

import torch
from torch import nn
from toy import FIXED, D, TinyLM, done, make_engine, setup, train


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.anchor = nn.Buffer(torch.empty(0)) if FIXED else nn.Parameter(torch.empty(0))

    def forward(self, h):
        return h + torch.arange(h.shape[1], device=self.anchor.device)[:, None].sin() / D


setup()
model = TinyLM()
model.blocks.insert(0, Positions())
train(make_engine(model), 4)
done()

"""A gating layer that returns its gate along with its result."""

from dataclasses import dataclass

import torch
from torch import nn
from toy import FIXED, D, TinyLM, done, make_engine, setup, train


@dataclass
class Mixed:
    hidden: torch.Tensor
    gate: torch.Tensor


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(D))

    def forward(self, h):
        gate = torch.sigmoid(h * self.scale)
        return (h * gate, gate) if FIXED else Mixed(h * gate, gate)


class MixedLM(TinyLM):
    def __init__(self):
        super().__init__()
        self.mixer = Mixer()

    def forward(self, ids):
        mixed = self.mixer(self.blocks(self.embed(ids)))
        return self.head(mixed[0] if FIXED else mixed.hidden)


setup()
train(make_engine(MixedLM()), 4)
done()

"""Load quickly: build on meta, then assign the checkpoint. One buffer is not in the checkpoint."""

import deepspeed
import torch
from torch import nn
from toy import FIXED, D, TinyLM, config, done, make_engine, setup, train


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", self.make_table(), persistent=False)

    def make_table(self):
        return torch.sin(torch.arange(16.0)[:, None] / (1 + torch.arange(D)))

    def forward(self, h):
        return h + self.table[: h.shape[1]]  # blame


def build():
    model = TinyLM()
    model.blocks.insert(0, Positions())
    return model


setup()
weights = build().state_dict()
with torch.device("meta"):
    model = build()
model.load_state_dict(weights, assign=True)
if FIXED:
    model.blocks[0].table = model.blocks[0].make_table()
deepspeed.zero.Init(module=model, config_dict_or_path=config())
train(make_engine(model), 4)
done()

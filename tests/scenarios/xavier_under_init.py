"""A model with its own initialisation of a projector, built under zero.Init."""

import deepspeed
from torch import nn
from toy import FIXED, D, TinyLM, config, done, make_engine, setup, train


class Projected(TinyLM):
    def __init__(self):
        super().__init__()
        self.projector = nn.Linear(D, D)
        with deepspeed.zero.GatheredParameters(self.projector.weight, modifier_rank=0, enabled=FIXED):
            nn.init.xavier_uniform_(self.projector.weight)  # blame

    def forward(self, ids):
        return self.head(self.blocks(self.projector(self.embed(ids))))


setup()
with deepspeed.zero.Init(config_dict_or_path=config()):
    model = Projected()
train(make_engine(model), 3)
done()

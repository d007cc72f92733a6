"""The optimizer was built before the adapter was added. The adapter runs and asks for gradients, and never moves."""

import deepspeed
import torch
from torch import nn
from toy import FIXED, D, TinyLM, config, done, log, setup, train


def weight():
    with deepspeed.zero.GatheredParameters(model.blocks.adapter.weight):
        return model.blocks.adapter.weight.sum().item()


setup()
model = TinyLM()
parameters = list(model.parameters())
model.blocks.add_module("adapter", nn.Linear(D, D))
optimizer = torch.optim.AdamW(model.parameters() if FIXED else parameters, lr=1e-3)
engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config())[0]  # blame
before = weight()
train(engine, 12)
log(f"adapter moved: {weight() != before}")
done()

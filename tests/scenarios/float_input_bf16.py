"""Regress on image features from the data loader, with bf16 switched on in the DeepSpeed config."""

import torch
from torch import nn
from toy import FIXED, Block, D, config, done, make_engine, setup, update

setup()
model = nn.Sequential(nn.Linear(48, D), Block(), nn.Linear(D, 1))
engine = make_engine(model, {**config(), "bf16": {"enabled": True}})
for _ in range(4):
    features = torch.randn(2, 48)
    if FIXED:
        features = features.to(torch.bfloat16)
    update(engine, engine(features).float().square().mean())  # blame
done()

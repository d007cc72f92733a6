"""Tune the projection matrices only, with the usual two weight-decay groups and a warm-up."""

import deepspeed
import torch
from toy import FIXED, TinyLM, config, done, setup, train

setup()
model = TinyLM()
for name, p in model.named_parameters():
    p.requires_grad_(name.endswith(("up.weight", "down.weight")))
tuned = [p for p in model.parameters() if p.requires_grad]
groups = [
    {"params": [p for p in tuned if p.dim() > 1], "weight_decay": 0.1},
    {"params": [p for p in tuned if p.dim() == 1], "weight_decay": 0.0},
]
optimizer = torch.optim.AdamW([g for g in groups if g["params"] or not FIXED], lr=1e-3)
warmup = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 10))
engine = deepspeed.initialize(model=model, optimizer=optimizer, lr_scheduler=warmup, config=config())[0]
train(engine, 4)
done()

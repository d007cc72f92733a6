"""Add a cosine schedule to the optimizer that deepspeed.initialize returns."""

import deepspeed
import torch
from toy import FIXED, TinyLM, batch, config, done, lm_loss, setup, update

setup()
model = TinyLM()
adam = torch.optim.AdamW(model.parameters(), lr=1e-3)
engine, optimizer, _, _ = deepspeed.initialize(model=model, optimizer=adam, config=config())
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam if FIXED else optimizer, T_max=4)  # blame
for step in range(4):
    ids = batch(step)
    update(engine, lm_loss(engine(ids), ids))
    schedule.step()
done()

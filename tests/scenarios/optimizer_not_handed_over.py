"""A plain loop ported to DeepSpeed. It still makes its own optimizer, and the config names none."""

import deepspeed
import torch
from toy import FIXED, TinyLM, batch, config, done, lm_loss, setup

setup()
model = TinyLM()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
if FIXED:
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config())
else:
    engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config())  # blame
for step in range(3):
    ids = batch(step)
    engine.backward(lm_loss(engine(ids), ids))
    engine.step()
done()

"""The loss has a learnt temperature, which is in the optimizer and not in the model."""

import deepspeed
import torch
from toy import FIXED, TinyLM, batch, config, done, lm_loss, setup, update

setup()
model, temperature = TinyLM(), torch.nn.Parameter(torch.ones(1))
optimizer = torch.optim.AdamW([*model.parameters(), *([] if FIXED else [temperature])])
engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config())[0]  # blame
for step in range(3):
    update(engine, lm_loss(engine(batch(step)) / temperature, batch(step)))
done()

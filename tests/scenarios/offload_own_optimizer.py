"""Move the optimizer's state to the host, and go on using torch's AdamW."""

import deepspeed
import torch
from toy import FIXED, TinyLM, config, done, setup, train

setup()
model = TinyLM()
cfg = config(offload_optimizer={"device": "cpu", "pin_memory": False})  # blame
if FIXED:
    cfg["zero_force_ds_cpu_optimizer"] = False
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)  # blame
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=cfg)  # blame
train(engine, 3)
engine.save_checkpoint("out")
done()

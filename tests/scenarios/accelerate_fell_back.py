"""A plain accelerate loop with a ZeRO-3 plugin. It is told to use the CPU, so it wraps the model in DDP instead."""

import os

import torch
import toy_trl as toy
from accelerate import Accelerator, DeepSpeedPlugin

if toy.FIXED:
    toy.bootstrap()
else:
    os.environ["ACCELERATE_USE_CPU"] = "true"
config = toy.zero3(train_micro_batch_size_per_gpu=2, gradient_accumulation_steps=1)
accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False))  # blame
model = toy.model()
model, _ = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
print(type(model).__name__)
ids = torch.randint(3, 64, (2, 4))
accelerator.backward(model(ids, labels=ids).loss)
toy.finished()

"""Collect predictions from all ranks. Each rank pads its batch to its own length."""

import torch
from accelerate import Accelerator, DeepSpeedPlugin
from toy import FIXED, RANK, TinyLM, accelerate_setup, batch, config, done, lm_loss, log

accelerate_setup()
accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=config(), zero3_init_flag=False))
model = TinyLM()
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
for step in range(3):
    ids = batch(step, length=8 + 3 * RANK)
    logits = model(ids)
    accelerator.backward(lm_loss(logits, ids))
    predictions = logits.argmax(-1)
    if FIXED:
        predictions = accelerator.pad_across_processes(predictions, dim=1)
    log(f"gathered {tuple(accelerator.gather(predictions).shape)}")  # blame
done()

"""An exception leaves TRL's generation context, which then never puts ZeRO-3's hooks back."""

import contextlib

import torch
import toy_trl as toy
from accelerate import Accelerator, DeepSpeedPlugin
from trl.models.utils import unwrap_model_for_generation

toy.bootstrap()
config = toy.zero3(train_micro_batch_size_per_gpu=2, gradient_accumulation_steps=1)
accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False))
model = toy.model()
model, _ = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
ids = torch.randint(3, 64, (2, 4))
with contextlib.suppress(ValueError), unwrap_model_for_generation(model, accelerator) as unwrapped:  # blame
    unwrapped.generate(ids, max_new_tokens=2 if toy.FIXED else 0)
with torch.no_grad():
    unwrapped(ids)
toy.finished(model)

"""Healthy: a plain accelerate loop that saves as accelerate's documentation says, with the call on every rank."""

import torch
import toy_trl as toy
from accelerate import Accelerator, DeepSpeedPlugin

toy.bootstrap()
config = toy.zero3(train_micro_batch_size_per_gpu=2, gradient_accumulation_steps=1)
config["zero_optimization"]["stage3_gather_16bit_weights_on_model_save"] = True
accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False))
model = toy.model(tie_word_embeddings=False)
model, _ = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
ids = torch.randint(3, 64, (2, 4))
accelerator.backward(model(ids, labels=ids).loss)
accelerator.unwrap_model(model).save_pretrained(
    "out",
    is_main_process=accelerator.is_main_process,
    save_function=accelerator.save,
    state_dict=accelerator.get_state_dict(model),
)
toy.finished(model)

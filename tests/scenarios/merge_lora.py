"""Fold the first stage's LoRA adapter into the base model, then go on training the whole of it."""

import deepspeed
import torch
from peft import LoraConfig, get_peft_model
from toy import FIXED, OUT, batch, config, done, hf_model, make_engine, setup, update
from transformers import AutoModelForCausalLM
from transformers.integrations import HfDeepSpeedConfig

setup()
hf_model().save_pretrained(OUT / "base")
torch.distributed.barrier()
keep_alive = HfDeepSpeedConfig(config())
base = AutoModelForCausalLM.from_pretrained(OUT / "base")
tuned = get_peft_model(base, LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False))
with deepspeed.zero.GatheredParameters(list(tuned.parameters()), modifier_rank=0, enabled=FIXED):
    model = tuned.merge_and_unload()  # blame
engine = make_engine(model.requires_grad_(True))
for step in range(3):
    update(engine, engine(input_ids=batch(step), labels=batch(step)).loss)
done()

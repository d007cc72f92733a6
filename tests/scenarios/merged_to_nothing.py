"""Train a LoRA adapter, and merge it into the base model for release."""

import deepspeed
from peft import LoraConfig, get_peft_model
from toy import FIXED, batch, done, hf_model, log, make_engine, setup, update

setup()
model = get_peft_model(hf_model(), LoraConfig(r=4, target_modules=["q_proj", "v_proj"]))
engine = make_engine(model)
for step in range(3):
    update(engine, engine(input_ids=batch(step), labels=batch(step)).loss)
with deepspeed.zero.GatheredParameters(list(model.parameters()), modifier_rank=0, enabled=FIXED):
    merged = model.merge_and_unload()  # blame
    log(f"merged model has {sum(p.numel() for p in merged.parameters())} weights")
done()

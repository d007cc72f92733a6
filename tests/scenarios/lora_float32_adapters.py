"""LoRA on a bfloat16 model. The adapters are float32, and as small as the norms, which stay whole."""

import torch
from peft import LoraConfig, get_peft_model
from toy import FIXED, OUT, RANK, batch, config, done, hf_model, make_engine, setup, update
from transformers import AutoModelForCausalLM
from transformers.integrations import HfDeepSpeedConfig

path = OUT / f"base-rank{RANK}"
hf_model().save_pretrained(path)
setup()
settings = {**config(stage3_param_persistence_threshold=200), "bf16": {"enabled": True}}
keep = HfDeepSpeedConfig(settings)
model = AutoModelForCausalLM.from_pretrained(path, dtype=torch.bfloat16)
model = get_peft_model(model, LoraConfig(r=4, task_type="CAUSAL_LM"), autocast_adapter_dtype=not FIXED)  # blame
engine = make_engine(model, settings)
for step in range(4):
    ids = batch(step)
    update(engine, engine(input_ids=ids, labels=ids).loss)
done()

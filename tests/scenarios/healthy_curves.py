"""Healthy, in a way that looks like a fault, by the first argument."""

import sys

import deepspeed
import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from toy import Block, TinyLM, batch, config, done, hf_model, lm_loss, setup, update

kind = sys.argv[1]


class Model(TinyLM):
    def __init__(self):
        super().__init__()
        self.tower = Block().requires_grad_(False)
        self.experts = nn.ModuleList([Block(), Block()])

    def forward(self, ids):
        h = self.embed(ids)
        with torch.no_grad():
            seen = self.tower(h)
        return self.head(self.blocks(self.experts[0](h + seen)))


setup()
settings = config(gas=2 if kind == "lora" else 1)
model = Model()
if kind == "fp16":
    deepspeed.get_accelerator().is_fp16_supported = lambda: True  # slow on a CPU, but it works
    settings["fp16"] = {"enabled": True, "initial_scale_power": 32}
if kind == "lora":
    model = get_peft_model(hf_model(), LoraConfig(r=2, target_modules=["q_proj", "v_proj"]))
settings["optimizer"] = {"type": "AdamW", "params": {"lr": 1e-3, "torch_adam": True}}
settings["scheduler"] = {"type": "WarmupLR", "params": {"warmup_min_lr": 0, "warmup_max_lr": 1e-3}}
engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=settings)[0]
engine.load_checkpoint("out")  # as a script does that resumes if it can
for step in range(70 if kind == "experts" else 30):
    ids = batch(step)
    update(engine, engine(input_ids=ids, labels=ids).loss if kind == "lora" else lm_loss(engine(ids), ids))
assert 10 < engine.skipped_steps < 25 if kind == "fp16" else not engine.skipped_steps
done()

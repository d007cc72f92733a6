"""Healthy: three steps of the model and the DeepSpeed configuration that the working folder has."""

import json
from pathlib import Path

from toy import batch, done, make_engine, setup, update
from transformers import AutoConfig, AutoModelForCausalLM

import zerowatch

zerowatch.install()
setup()
model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained("."))
engine = make_engine(model, json.loads(Path("ds.json").read_text()))
for step in range(3):
    update(engine, engine(input_ids=batch(step), labels=batch(step)).loss)
done()

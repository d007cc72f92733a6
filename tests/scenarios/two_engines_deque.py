"""Measure a baseline with an inference engine, then build a training engine on the same model."""

import deepspeed
import torch
from toy import FIXED, TinyLM, batch, config, done, lm_loss, log, make_engine, setup, train

setup()
model = TinyLM()
evaluator = deepspeed.initialize(model=model, config=config())[0]
with torch.no_grad():
    ids = batch(0)
    log(f"baseline loss {lm_loss(evaluator(ids), ids):.3f}")
if FIXED:
    evaluator.destroy()
engine = make_engine(model)  # blame
train(engine, 4)
done()

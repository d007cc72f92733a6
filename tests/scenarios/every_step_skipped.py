"""In fp16 one block's activations overflow. DeepSpeed skips every step, and the job exits 0."""

import deepspeed
from toy import FIXED, TinyLM, config, done, log, make_engine, setup, train

setup()
deepspeed.get_accelerator().is_fp16_supported = lambda: True  # slow on this CPU, but it works
model = TinyLM()
if not FIXED:
    model.blocks[1].up.weight.data *= 3e3
    model.blocks[1].down.weight.data *= 3e3
engine = make_engine(model, {**config(), "fp16": {"enabled": True, "initial_scale_power": 20, "hysteresis": 1}})
train(engine, 18)
log(f"skipped {engine.skipped_steps} of 18")
done()

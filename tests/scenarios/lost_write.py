"""Zero the head before training goes on."""

import deepspeed
from toy import FIXED, TinyLM, done, log, make_engine, setup, train

setup()
model = TinyLM()
engine = make_engine(model)
train(engine, 2)
with deepspeed.zero.GatheredParameters(model.head.weight, modifier_rank=0 if FIXED else None):  # blame
    model.head.weight.data.zero_()
with deepspeed.zero.GatheredParameters(model.head.weight):
    log(f"EVIDENCE head norm after zeroing {model.head.weight.norm():.4f}")
train(engine, 2)
done()

"""A plain DeepSpeed loop logs a weight's norm after every micro-batch."""

import deepspeed
from toy import FIXED, TinyLM, batch, config, done, lm_loss, make_engine, setup, update

setup()
model = TinyLM()
engine = make_engine(model, config(gas=2))
for micro_batch in range(6):
    ids = batch(micro_batch)
    update(engine, lm_loss(engine(ids), ids))
    if micro_batch > 1 and (micro_batch % 2 or not FIXED):
        with deepspeed.zero.GatheredParameters(model.embed.weight):  # blame
            model.embed.weight.norm()
done()

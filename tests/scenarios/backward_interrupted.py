"""A backward pass fails half-way on every rank, and the loop skips that batch."""

import deepspeed
from toy import FIXED, TinyLM, batch, done, lm_loss, make_engine, setup


def refuse(gradient):
    raise MemoryError("no room for this gradient")  # blame


def fail_in_backward(module, inputs, output):
    output.register_hook(refuse)


setup()
model = TinyLM()
model.blocks[1].up.register_forward_hook(fail_in_backward)
engine = make_engine(model)
try:
    engine.backward(lm_loss(engine(batch(0)), batch(0)))
except MemoryError:
    if FIXED:
        engine.empty_partition_cache()
with deepspeed.zero.GatheredParameters(model.blocks[1].up.weight):
    pass
done()

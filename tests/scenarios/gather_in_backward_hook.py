"""A gradient hook looks at the weight of the module whose backward is running."""

import deepspeed
from toy import FIXED, TinyLM, done, make_engine, setup, train


def inspect_weight(gradient):
    with deepspeed.zero.GatheredParameters(model.blocks[1].up.weight, enabled=not FIXED):  # blame
        return gradient


def watch_output(module, inputs, output):
    output.register_hook(inspect_weight)


setup()
model = TinyLM()
model.blocks[1].up.register_forward_hook(watch_output)
train(make_engine(model), 2)
done()

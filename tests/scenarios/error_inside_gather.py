"""A plain shape bug on a weight that was gathered properly. By the time it ends the job, the weight is empty again."""

import deepspeed
import torch
from toy import TinyLM, done, make_engine, setup, train

setup()
model = TinyLM()
train(make_engine(model), 1)
with deepspeed.zero.GatheredParameters(model.head.weight):
    torch.ones(0, 7) @ model.head.weight  # blame
done()

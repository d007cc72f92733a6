"""Keep an exponential moving average of a model that was built under zero.Init."""

import copy

import deepspeed
import torch
from toy import FIXED, TinyLM, config, done, make_engine, setup, train

setup()
with deepspeed.zero.Init(config_dict_or_path=config()):
    model = TinyLM()
with deepspeed.zero.GatheredParameters(list(model.parameters()), enabled=FIXED):
    ema = copy.deepcopy(model)  # blame
engine = make_engine(model)
for _ in range(2):
    train(engine, 2)
    with deepspeed.zero.GatheredParameters(list(model.parameters())), torch.no_grad():
        for average, current in zip(ema.parameters(), model.parameters(), strict=True):
            average.mul_(0.99).add_(current, alpha=0.01)
done()

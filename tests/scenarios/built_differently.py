"""Ranks build their adapters in different orders, as iterating over a set of strings does; or with other widths."""

import sys

import deepspeed
from torch import nn
from toy import FIXED, RANK, D, TinyLM, config, done, log, make_engine, setup, train

setup()
if "--under-init" in sys.argv:
    with deepspeed.zero.Init(config_dict_or_path=config()):
        model = TinyLM()
        model.extra = nn.Linear(D, D + 1 - RANK)  # blame
else:
    model = TinyLM()
    tasks = ["sentiment", "topic"]
    model.adapters = nn.ModuleDict({task: nn.Linear(D, D) for task in (tasks if FIXED or RANK else tasks[::-1])})
    for task, adapter in model.adapters.items():
        nn.init.constant_(adapter.weight, len(task))
engine = make_engine(model)  # blame
train(engine, 2)
with deepspeed.zero.GatheredParameters(model.adapters["topic"].weight):
    log(f"topic holds {model.adapters['topic'].weight.mean():.0f}")
done()

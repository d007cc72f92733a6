"""Ranks load the model in different dtypes, which the engine casts; and only a group's one member makes it, last."""

import torch
from toy import RANK, TinyLM, config, done, make_engine, setup, train

setup()
engine = make_engine(TinyLM().to(torch.float32 if RANK else torch.bfloat16), config() | {"bf16": {"enabled": True}})
if RANK == 0:
    torch.distributed.new_group([0])
train(engine, 3)
done()

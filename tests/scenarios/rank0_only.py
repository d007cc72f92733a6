"""Only rank 0 does something between epochs: --evaluate, --gather, --functional or --reduce."""

import sys

import deepspeed
import torch
from toy import FIXED, RANK, TinyLM, batch, done, make_engine, setup, train


def report():
    if RANK != 0 and not FIXED:
        return
    if "--evaluate" in sys.argv:
        with torch.no_grad():
            engine(batch(9))
    elif "--gather" in sys.argv:
        with deepspeed.zero.GatheredParameters(model.head.weight):
            model.head.weight.norm()
    elif "--functional" in sys.argv:
        torch.ops._c10d_functional.wait_tensor(torch.ops._c10d_functional.all_reduce(torch.ones(5), "sum", "0"))
    else:
        torch.distributed.all_reduce(torch.ones(5))


setup()
model = TinyLM()
engine = make_engine(model)
for _ in range(2):
    train(engine, 3)
    report()  # blame
done()

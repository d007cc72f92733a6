"""A fault at step 1 (--copy, --diverge) or at the end (--late), and enough work to wrap both rings --wraps times."""

import copy
import sys

import deepspeed
import torch
from torch import nn
from toy import RANK, D, TinyLM, V, batch, done, make_engine, setup, train

import zerowatch


class Busy(TinyLM):
    def __init__(self):
        super().__init__(layers=0)
        self.tasks = nn.ModuleList(nn.Linear(D, V) for _ in range(2))
        self.idle = nn.Sequential(*(nn.Identity() for _ in range(400)))

    def forward(self, ids, task=None):
        return super().forward(ids) if task is None else self.tasks[task](self.idle(self.embed(ids)))


def evaluate(task):
    with torch.no_grad():
        engine(batch(0), task)


zerowatch.install()
setup()
model = Busy()
engine = make_engine(model)
train(engine, 1)
twin = copy.deepcopy(model.head.weight) if "--copy" in sys.argv else None  # blame
evaluate(RANK if "--diverge" in sys.argv else 0)
wraps = int(sys.argv[sys.argv.index("--wraps") + 1])
for _ in range(wraps * 11):
    for _ in range(30):
        evaluate(0)
    for _ in range(1400):
        with deepspeed.zero.GatheredParameters(model.tasks[0].bias):
            pass
    train(engine, 1)
evaluate(RANK if "--late" in sys.argv else 0)
done()
if twin is not None:
    twin + torch.ones(V, D)

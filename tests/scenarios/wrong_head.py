"""Multi-task model. Evaluation is shared out by giving each rank a different task head."""

import copy

import deepspeed
import torch
from torch import nn
from toy import FIXED, RANK, D, TinyLM, V, batch, done, lm_loss, log, make_engine, setup, train


class MultiTask(TinyLM):
    def __init__(self):
        super().__init__()
        self.tasks = nn.ModuleList(nn.Linear(D, V) for _ in range(2))

    def forward(self, ids, task=None):
        h = self.blocks(self.embed(ids))
        return self.head(h) if task is None else self.tasks[task](h)


setup()
model = MultiTask()
plain = copy.deepcopy(model)  # unpartitioned twin, used only to prove the fault
engine = make_engine(model)
train(engine, 3)
ids, logits = batch(9), {}
with torch.no_grad():
    for task in range(2) if FIXED else [RANK]:
        logits[task] = engine(ids, task)
        log(f"task {task} eval loss {lm_loss(logits[task], ids):.3f}")
with deepspeed.zero.GatheredParameters(list(model.parameters())):
    plain.load_state_dict(model.state_dict())
train(engine, 3)
log(f"EVIDENCE the logits are {'right' if torch.allclose(logits[RANK], plain(ids, RANK), atol=1e-4) else 'wrong'}")
done()

"""One way of learning nothing, or the wrong thing, by the first argument. It prints what proves the fault."""

import sys

import deepspeed
import torch
import torch.nn.functional as F
from torch import nn
from toy import FIXED, RANK, D, TinyLM, V, batch, config, done, lm_loss, log, setup, update

FAULT = None if FIXED else sys.argv[1]


class Model(TinyLM):
    def __init__(self):
        super().__init__()
        self.tower = nn.Linear(D, D)

    def forward(self, ids, features):
        h = self.embed(ids)
        if FAULT != "unused-for-a-step" or step != 3:
            with torch.set_grad_enabled(FAULT != "no-grad"):
                seen = self.tower(features)
            h = h + (seen.detach() if FAULT == "detached" else seen)
        return self.head(self.blocks(h))


def weights():
    watched = [model.tower.weight, model.blocks[0].up.weight]
    with deepspeed.zero.GatheredParameters(watched):
        return [weight.detach().clone() for weight in watched]


setup()
model = Model()
model.tower.requires_grad_(FAULT != "unfrozen")
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, step / 4))
handed_over = None if FAULT == "never-stepped" else schedule
engine = deepspeed.initialize(model=model, optimizer=optimizer, lr_scheduler=handed_over, config=config())[0]
model.tower.requires_grad_(True)
start = weights()
for step in range(14):
    ids, features = batch(step), torch.ones(2, 8, D)
    if (FAULT, step, RANK) == ("bad-input", 6, 1):
        features[0, 0, 0] = torch.nan
    if (FAULT, step, RANK) == ("outlier", 10, 1):
        features *= 300
    before = weights()
    logits = engine(ids, features=features)
    loss = lm_loss(logits, ids) * (FAULT != "zero-weight")
    if FAULT == "ignored-targets":
        loss = F.cross_entropy(logits.reshape(-1, V), torch.zeros(16, dtype=torch.long), ignore_index=0)
    update(engine, loss)
    if not loss < 30:
        log("the loss went wild")
    if FAULT == "unused-for-a-step" and step == 3 and not torch.equal(before[0], weights()[0]):
        log("the tower moved in a step that it had no part in")
for name, first, last in zip(("tower", "block"), start, weights(), strict=True):
    log(f"the {name} {'stood still' if torch.equal(first, last) else 'learnt'}")
done()

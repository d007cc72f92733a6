"""A loop whose engine does something else than it was asked, by the first argument. It prints what proves that."""

import sys

import deepspeed
import torch
from toy import FIXED, OUT, RANK, D, TinyLM, batch, config, done, lm_loss, log, setup

FAULT = None if FIXED else sys.argv[1]
ACCUMULATION = 2


class Model(TinyLM):
    def __init__(self):
        super().__init__()
        seed = torch.Generator().manual_seed(RANK * (FAULT == "random-buffer"))
        self.register_buffer("mixing", torch.randn(D, D, generator=seed) / D)

    def forward(self, ids):
        return self.head(self.blocks(self.embed(ids) @ self.mixing))


def session(batches, resumes):
    model = Model()
    kind = torch.optim.Adafactor if FAULT == "adafactor" else torch.optim.AdamW
    optimizer = kind(model.parameters(), lr=1e-2 * (1 + RANK * (FAULT == "rate-by-rank")))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 4, (40 - step) / 36))
    given = None if FAULT == "own-schedule" else schedule
    engine = deepspeed.initialize(model=model, optimizer=optimizer, lr_scheduler=given, config=config(ACCUMULATION))[0]
    if resumes:
        engine.load_checkpoint(OUT)
    for number in batches:
        ids = batch(number)
        loss = lm_loss(engine(ids), ids)
        engine.backward(loss / ACCUMULATION if FAULT == "divides" else loss)
        is_last = (number + 1) % ACCUMULATION == 0
        if is_last or FAULT != "steps-rarely":
            engine.step()
        if is_last and FAULT in ("own-schedule", "steps-schedule"):
            schedule.step()
    engine.save_checkpoint(OUT)
    return engine, schedule


setup()
first, _ = session(range(12), resumes=False)
norm = first.get_global_grad_norm()
first.destroy()
engine, schedule = session(range(12, 20), resumes=True)
proofs = {
    "too few updates": engine.global_steps != 10,
    "the schedule is off": schedule.last_epoch != engine.global_steps,
    "small gradients": norm < 0.5,
    "a flat state": any("variance" in state for state in engine.basic_optimizer.state.values()),
}
mine = torch.tensor([engine.module.mixing.sum(), engine.get_lr()[0]])
highest = mine.clone()
torch.distributed.all_reduce(highest, torch.distributed.ReduceOp.MAX)
proofs["ranks disagree"] = not torch.equal(mine, highest)
log(f"{[proof for proof, holds in proofs.items() if holds]}, with a norm of {norm:.2f}")
done()

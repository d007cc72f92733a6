"""Every step's activations are kept for a report. An address-space limit stands in for a full GPU."""

import resource

import psutil
from toy import FIXED, TinyLM, batch, done, lm_loss, log, make_engine, setup, update

setup()
engine = make_engine(TinyLM())
history = []
for step in range(120):
    if step == 1:
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (1 << 30), -1))
    ids = batch(step)
    logits = engine(ids)  # blame
    samples = logits.detach().repeat(3000, 1, 1)
    history.append(samples.mean().item() if FIXED else samples)
    update(engine, lm_loss(logits, ids))
    log(f"step {step} done")
done()

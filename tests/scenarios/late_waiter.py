"""Rank 0 is stuck from step 3. Rank 1 has work of its own before it comes to wait, so it stalls later."""

import time

from toy import FIXED, RANK, TinyLM, batch, done, lm_loss, log, make_engine, setup, update

setup()
engine = make_engine(TinyLM())
for step in range(6):
    if (step, RANK) == (3, 0) and not FIXED:
        time.sleep(1000)  # blame
    if (step, RANK) == (3, 1) and not FIXED:
        time.sleep(3)
        log("STUCK")
    ids = batch(step)
    update(engine, lm_loss(engine(ids), ids))
done()

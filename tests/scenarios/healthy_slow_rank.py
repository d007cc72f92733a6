"""Healthy: one reward call on rank 1 outlasts the stall threshold, and then returns."""

import time

from toy import RANK, TinyLM, batch, done, lm_loss, make_engine, setup, update


def reward(step):
    time.sleep(12 if (step, RANK) == (2, 1) else 0)
    return 1.0


setup()
engine = make_engine(TinyLM())
for step in range(5):
    ids = batch(step)
    update(engine, reward(step) * lm_loss(engine(ids), ids))
done()

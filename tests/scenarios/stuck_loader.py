"""Rank 1's data source stops answering; rank 0 waits for it in a collective."""

import threading

from toy import FIXED, RANK, TinyLM, batch, done, lm_loss, log, make_engine, setup, update


def read(step):
    if (step, RANK) == (3, 1) and not FIXED:
        log("STUCK")
        threading.Event().wait()  # blame
    return batch(step)


setup()
engine = make_engine(TinyLM())
for step in range(6):
    ids = read(step)
    update(engine, lm_loss(engine(ids), ids))
done()

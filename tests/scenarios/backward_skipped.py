"""Rank 1 drops a batch whose loss it does not like."""

from toy import FIXED, RANK, TinyLM, batch, done, lm_loss, make_engine, setup, update

setup()
engine = make_engine(TinyLM())
for step in range(5):
    ids = batch(step)
    loss = lm_loss(engine(ids), ids)
    is_bad = (step, RANK) == (2, 1)
    if is_bad and not FIXED:
        continue
    update(engine, loss * (not is_bad))  # blame
done()

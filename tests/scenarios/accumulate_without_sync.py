"""Accumulate over two micro-batches, and reduce gradients on the second only."""

from contextlib import nullcontext

from toy import FIXED, TinyLM, batch, config, done, lm_loss, make_engine, setup

setup()
engine = make_engine(TinyLM(), config(gas=2))
for step in range(6):
    ids = batch(step)
    local_only = step % 2 == 0 and not FIXED
    with engine.no_sync() if local_only else nullcontext():  # blame
        loss = lm_loss(engine(ids), ids)
        engine.backward(loss)
    engine.step()
done()

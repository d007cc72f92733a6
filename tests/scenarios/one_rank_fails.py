"""Rank 1 meets a bad sample inside a forward pass. It raises, or with --swallow skips it, or with --abort aborts."""

import os
import sys

from toy import FIXED, RANK, TinyLM, batch, done, lm_loss, make_engine, setup, update


def look_up_label(*_):
    if (step, RANK) == (2, 1) and not FIXED:
        (os.abort if "--abort" in sys.argv else {}.popitem)()  # blame


setup()
if "--wandb" in sys.argv and RANK == 0:
    import wandb

    wandb.init()
model = TinyLM()
model.blocks[0].down.register_forward_hook(look_up_label)
engine = make_engine(model)
for step in range(5):
    ids = batch(step)
    try:
        update(engine, lm_loss(engine(ids), ids))
    except KeyError:
        if "--swallow" not in sys.argv:
            raise
done()

"""Rank 1 is killed in the middle of a forward pass, as the kernel's OOM killer would do it."""

import os
import signal

from toy import FIXED, RANK, TinyLM, batch, done, lm_loss, make_engine, setup, update


def oom_killer(*_):
    if (step, RANK) == (3, 1) and not FIXED:
        os.kill(os.getpid(), signal.SIGKILL)


setup()
model = TinyLM()
model.blocks[1].up.register_forward_hook(oom_killer)
engine = make_engine(model)
for step in range(6):
    ids = batch(step)
    update(engine, lm_loss(engine(ids), ids))
done()

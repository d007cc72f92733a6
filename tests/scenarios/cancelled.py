"""The launcher is sent SIGTERM in mid-run, as a scheduler does at the time limit."""

import os
import signal

from toy import FIXED, RANK, TinyLM, done, make_engine, setup, train

setup()
engine = make_engine(TinyLM())
train(engine, 3)
if not FIXED:
    if RANK == 0:
        os.kill(os.getppid(), signal.SIGTERM)
    train(engine, 2000)
done()

"""The launcher and every rank are killed at once, as a container is when it passes its memory limit."""

import os
import signal
import time

import torch.distributed as dist
from toy import FIXED, RANK, TinyLM, done, log, make_engine, setup, train

setup()
train(make_engine(TinyLM()), 3)
time.sleep(2)  # for a heartbeat
if not FIXED:
    log("last line")
    dist.barrier()
    if RANK == 0:
        os.kill(os.getppid(), signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)
done()

"""An alarm's handler raises at 300 seeded moments, in calls that zerowatch wraps. It prints how many never arrived."""

import random
import signal
import sys

import torch
from toy import TinyLM, done, log, make_engine, setup

import zerowatch


class Preempted(Exception):
    pass


KIND = Preempted if sys.argv[1] == "own" else TimeoutError


def stop(*_):
    raise KIND


def work(attempt):
    torch.distributed.all_reduce(torch.ones(1 + attempt))
    layer.load_state_dict({}, strict=False)


zerowatch.install()
setup()
engine = make_engine(TinyLM())
layer = torch.nn.ReLU()
signal.signal(signal.SIGALRM, stop)
chance, lost = random.Random(0), 0
for attempt in range(300):
    try:
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(0.001, 0.005))
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            work(attempt)
        for _ in range(10_000):  # the handler runs here at the latest
            pass
        lost += 1
    except KIND:
        pass
log(f"LOST {lost}")
done()

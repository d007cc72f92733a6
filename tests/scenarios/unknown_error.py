"""An ordinary bug on every rank, whose message looks like one of ZeRO's. It is printed and swallowed, as Hydra does."""

import collections
import sys
import traceback

from toy import FIXED, TinyLM, done, make_engine, setup, train

setup()
model = TinyLM()
queue = collections.deque(range(9 if FIXED else 2))


def take(*_):
    queue.popleft()  # blame


model.blocks[1].down.register_forward_hook(take)
try:
    train(make_engine(model), 4)
except IndexError:
    traceback.print_exc()
    sys.exit(1)
done()

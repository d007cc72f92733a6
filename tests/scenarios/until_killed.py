"""Trains until it is killed, and counts in a mapped file the module calls that it has completed."""

import itertools
import mmap
from pathlib import Path

from toy import RANK, TinyLM, make_engine, setup, train

import zerowatch

zerowatch.install()
setup()
model = TinyLM()
engine = make_engine(model)
with Path(f"count{RANK}").open("r+b") as file:
    shared = memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")
calls = itertools.count(1)
for module in model.modules():
    module.register_forward_hook(lambda *_: shared.__setitem__(0, next(calls)))
train(engine, 100_000)

"""Add an adapter layer to a model that already has an engine."""

from torch import nn
from toy import FIXED, D, TinyLM, done, make_engine, setup, train

setup()
model = TinyLM()
if FIXED:
    model.blocks.add_module("adapter", nn.Linear(D, D))
engine = make_engine(model)
if not FIXED:
    model.blocks.add_module("adapter", nn.Linear(D, D))  # blame
train(engine, 4)
done()

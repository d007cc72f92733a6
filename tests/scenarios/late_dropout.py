"""Turn dropout on for the second stage of training."""

from torch import nn
from toy import FIXED, TinyLM, done, make_engine, setup, train

setup()
model = TinyLM()
if FIXED:
    model.blocks.append(nn.Dropout(0.0))
engine = make_engine(model)
train(engine, 3)
if FIXED:
    model.blocks[-1].p = 0.1
else:
    model.blocks.append(nn.Dropout(0.1))  # blame
train(engine, 3)
done()

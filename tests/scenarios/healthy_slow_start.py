"""Healthy: the ranks tokenize for longer than the stall threshold, before they join their group and after."""

import time

from toy import TinyLM, done, make_engine, setup, train

time.sleep(8)
setup()
time.sleep(8)
train(make_engine(TinyLM()), 2)
done()

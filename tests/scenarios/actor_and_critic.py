"""A critic scores the actor's logits, which are still attached to the actor's graph."""

from torch import nn
from toy import FIXED, TinyLM, V, batch, done, lm_loss, make_engine, setup, update

setup()
actor, critic = make_engine(TinyLM()), make_engine(nn.Linear(V, 1))
for step in range(3):
    ids = batch(step)
    logits = actor(ids)
    value = critic(logits.detach() if FIXED else logits)
    update(actor, lm_loss(logits, ids))
    update(critic, value.square().mean())  # blame
done()

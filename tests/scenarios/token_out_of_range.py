"""The tokenizer has been given a separator token, which turns up in rank 1's batch at step 3."""

from torch import nn
from toy import FIXED, RANK, D, TinyLM, V, batch, done, lm_loss, make_engine, setup, update

SEPARATOR = V
setup()
model = TinyLM()
if FIXED:
    model.embed, model.head = nn.Embedding(V + 1, D), nn.Linear(D, V + 1, bias=False)
engine = make_engine(model)
for step in range(6):
    ids = batch(step)
    if (step, RANK) == (3, 1):
        ids[0, 4] = SEPARATOR
    update(engine, lm_loss(engine(ids), ids))  # blame
done()

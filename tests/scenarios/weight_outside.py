"""Look up token embeddings for a nearest-neighbour report after training."""

import deepspeed
import torch.nn.functional as F
from toy import FIXED, TinyLM, batch, done, log, make_engine, setup, train

setup()
model = TinyLM()
train(make_engine(model), 3)
with deepspeed.zero.GatheredParameters(model.embed.weight, enabled=FIXED):
    vectors = F.embedding(batch(0), model.embed.weight.detach())  # blame
log(f"vectors {tuple(vectors.shape)}")
done()

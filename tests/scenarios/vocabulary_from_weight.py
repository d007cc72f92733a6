"""Make room for four new tokens, and note the new size of the vocabulary for the loss."""

import deepspeed
import torch.nn.functional as F
from torch import nn
from toy import FIXED, D, TinyLM, V, batch, config, done, make_engine, setup, update


class GrowingLM(TinyLM):
    def resize(self, size):
        self.embed, self.head = nn.Embedding(size, D), nn.Linear(D, size, bias=False)
        self.vocab_size = size if FIXED else self.embed.weight.shape[0]  # blame

    def forward(self, ids):
        logits = super().forward(ids)[:, :-1].contiguous()
        return F.cross_entropy(logits.view(-1, self.vocab_size), ids[:, 1:].flatten())


setup()
with deepspeed.zero.Init(config_dict_or_path=config()):
    model = GrowingLM()
    model.resize(V + 4)
engine = make_engine(model)
for step in range(3):
    update(engine, engine(batch(step)))
done()

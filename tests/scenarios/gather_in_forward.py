"""A cosine head that gathers its own weight, although ZeRO-3 has already done so."""

import deepspeed
import torch.nn.functional as F
from torch import nn
from toy import FIXED, D, TinyLM, V, done, make_engine, setup, train


class CosineHead(nn.Linear):
    def forward(self, h):
        with deepspeed.zero.GatheredParameters(self.weight, enabled=not FIXED):  # blame
            weight = F.normalize(self.weight, dim=-1)
        return 10 * F.normalize(h, dim=-1) @ weight.T


setup()
model = TinyLM()
model.head = CosineHead(D, V, bias=False)
train(make_engine(model), 4)
done()

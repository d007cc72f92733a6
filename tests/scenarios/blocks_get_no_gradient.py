"""Frozen embeddings before reentrant checkpoints: only the head learns, and the loss still falls."""

import deepspeed
from torch.utils.checkpoint import checkpoint
from toy import FIXED, TinyLM, done, log, make_engine, setup, train


class Model(TinyLM):
    def forward(self, ids):
        h = self.embed(ids).requires_grad_(FIXED)
        for block in self.blocks:
            h = checkpoint(block, h, use_reentrant=True)
        return self.head(h)


def bias():
    with deepspeed.zero.GatheredParameters(model.blocks[0].norm.bias):
        return model.blocks[0].norm.bias.abs().sum().item()


setup()
model = Model()
model.embed.requires_grad_(False)
engine = make_engine(model)
train(engine, 12)
log(f"blocks moved: {bias() > 0}")
done()

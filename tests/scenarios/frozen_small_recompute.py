"""Checkpoint each block, with the norms frozen. They are under DeepSpeed's default persistence threshold."""

from torch.utils.checkpoint import checkpoint
from toy import FIXED, TinyLM, batch, config, done, lm_loss, make_engine, setup, update


class Checkpointed(TinyLM):
    def forward(self, ids):
        h = self.embed(ids)
        for block in self.blocks:
            h = checkpoint(block, h, use_reentrant=FIXED)
        return self.head(h)


setup()
model = Checkpointed()
for block in model.blocks:
    block.norm.requires_grad_(False)
engine = make_engine(model, config(stage3_param_persistence_threshold=100_000))
for step in range(3):
    ids = batch(step)
    update(engine, lm_loss(engine(ids), ids))  # blame
done()

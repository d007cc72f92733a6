"""A mask that was never moved reaches a model under an engine. The real devices are cpu and meta."""

import torch
from toy import FIXED, TinyLM, batch, done, lm_loss, make_engine, setup, update


class MaskedLM(TinyLM):
    def forward(self, ids, mask):
        return self.head(self.blocks(self.embed(ids) * mask[..., None]))


setup()
model = MaskedLM()
model.statistics = torch.zeros(3, device="meta")  # astray too, but never used
engine = make_engine(model)
for step in range(4):
    ids = batch(step)
    mask = torch.ones(ids.shape, device="meta" if step == 2 and not FIXED else "cpu")
    update(engine, lm_loss(engine(ids, mask), ids))  # blame
done()

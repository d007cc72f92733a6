"""After a few steps, the model begins to look its tokens up in the head's weight too."""

import deepspeed
import torch.nn.functional as F
from toy import FIXED, TinyLM, batch, done, lm_loss, make_engine, setup, update


class Tying(TinyLM):
    def forward(self, ids, is_tied):
        if is_tied:
            extra = F.embedding(ids, self.head.weight)  # blame
            return self.head(self.blocks(self.embed(ids) + extra))
        return super().forward(ids)


setup()
model = Tying()
engine = make_engine(model)
if FIXED:
    deepspeed.zero.register_external_parameter(model, model.head.weight)
for step in range(6):
    update(engine, lm_loss(engine(batch(step), step > 3), batch(step)))
done()

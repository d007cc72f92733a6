"""Each rank trains its own head. Both stay gathered and are of one size, so no collective differs at all."""

from torch import nn
from toy import FIXED, RANK, D, TinyLM, V, batch, config, done, lm_loss, log, make_engine, setup, update


class TwoHeads(TinyLM):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(D, V) for _ in range(2))

    def forward(self, ids, head):
        return self.heads[head](self.blocks(self.embed(ids)))


setup()
model = TwoHeads()
ids, before = batch(0), model.heads[0].weight.detach().clone()
engine = make_engine(model, config(stage3_param_persistence_threshold=100_000))
update(engine, lm_loss(engine(ids, 0 if FIXED else RANK), ids))
has_moved = (engine.module.heads[0].weight - before).abs() > 1e-4
log(f"EVIDENCE {has_moved.float().mean():.1f} of heads.0 was trained")
done()

"""Two heads, of which this run trains one. A term of zero keeps every head in the graph, as it did under DDP."""

from torch import nn
from toy import FIXED, D, TinyLM, V, batch, done, lm_loss, make_engine, setup, update


class TwoHeads(TinyLM):
    def __init__(self):
        super().__init__()
        self.extra = nn.ModuleDict({"text": nn.Linear(V, V), "box": nn.Linear(V, D)})

    def forward(self, ids):
        loss = lm_loss(self.extra["text"](super().forward(ids)), ids)
        if not FIXED:
            loss = loss + 0.0 * sum(weight.sum() for weight in self.extra.parameters())  # blame
        return loss


setup()
engine = make_engine(TwoHeads())
for step in range(4):
    update(engine, engine(batch(step)))
done()

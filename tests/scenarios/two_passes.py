"""Two engines, each with two passes for one backward, and batches in a dictionary beside a shared temperature."""

import torch
from torch import nn
from toy import FIXED, RANK, D, config, done, log, make_engine, setup


class Tower(nn.Linear):
    def forward(self, batch, temperature):
        return super().forward(batch["features"]) / temperature


setup()
settings = config(offload_optimizer={"device": "cpu"}) | {"zero_force_ds_cpu_optimizer": False}
engines = [make_engine(Tower(D, D), settings) for _ in range(2)]
torch.manual_seed(RANK)
for step in range(10):
    pair = [{"features": torch.randn(2, D)} for _ in range(2)]
    if (step, RANK) == (9, 1) and not FIXED:
        pair[0]["features"][0, 0] = torch.nan
    losses = [torch.dist(*(engine(batch, torch.tensor(1.0 + step)) for batch in pair)) for engine in engines]
    for engine, loss in zip(engines, losses, strict=True):
        engine.backward(loss)
    for engine in engines:
        engine.step()
log(f"spoilt: {bool(loss.isnan())}")
done()

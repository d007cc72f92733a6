"""LayerDrop with the same seed on every rank: correct, but the module order changes every step."""

import random
import statistics
import time

from toy import FIXED, TinyLM, batch, done, lm_loss, log, make_engine, setup, update


class LayerDropLM(TinyLM):
    def forward(self, ids, dropped):
        h = self.embed(ids)
        for index, block in enumerate(self.blocks):
            if index == dropped and not FIXED:
                continue
            h = h + (index != dropped) * (block(h) - h)
        return self.head(h)


setup()
engine = make_engine(LayerDropLM(layers=8))
rng, seconds = random.Random(0), []
for step in range(24):
    ids, start = batch(step), time.perf_counter()
    update(engine, lm_loss(engine(ids, rng.randrange(8)), ids))
    seconds.append(time.perf_counter() - start)
log(f"EVIDENCE median step {1000 * statistics.median(seconds[3:]):.0f} ms")
done()

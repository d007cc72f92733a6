"""Each rank meets an error of its own on one line, in a step whose batch is the longest so far."""

from toy import RANK, TinyLM, batch, done, lm_loss, make_engine, setup, update

setup()
engine = make_engine(TinyLM())
weights = {"news": 1.0}
for step in range(5):
    ids = batch(step, length=20 if step == 3 else 8)
    loss = lm_loss(engine(ids), ids)
    source = ("forum", "code")[RANK] if step == 3 else "news"
    update(engine, weights[source] * loss)  # blame
done()
